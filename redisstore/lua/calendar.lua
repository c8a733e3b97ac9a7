-- bucket.Rule.WindowEnd. It captures nothing, so that it is cheap to make.
--
-- `bounds`, if given, are five instants around now at which windows start. Beyond
-- them, windows are taken to have their usual length.
local function window_end(instant, period, origin, months, bounds)
  if bounds then
    for i = 2, 5 do
      if bounds[i - 1] <= instant and instant < bounds[i] then
        return bounds[i]
      end
    end
    origin, months = instant < bounds[1] and bounds[1] or bounds[5], 0
  end
  if months == 0 then
    return instant - (instant - origin) % period + period
  end

  -- Returns the instant at which a month starts, counting months from January of
  -- year 0. Years here begin in March, which puts a leap day at their end.
  local function month_start(month)
    local year, since_march = math.floor((month - 2) / 12), (month - 2) % 12
    local leap_days = math.floor(year / 4) - math.floor(year / 100) + math.floor(year / 400)
    local DAYS_TO_1970, DAY = 719468, 86400e6
    return (year * 365 + leap_days + math.floor((153 * since_march + 2) / 5) - DAYS_TO_1970) * DAY
  end

  -- A guess from the mean month is off by at most one.
  local MEAN_MONTH = 30.436875 * 86400e6
  local month = 1970 * 12 + math.floor(instant / MEAN_MONTH) + 1
  while month_start(month) > instant do
    month = month - 1
  end
  return month_start(month - month % months + months)
end
