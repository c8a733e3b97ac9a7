// Calls the admin API, with the token that is kept for this tab.

const patienceMs = 5000;

// Refusal is an answer other than 200. Its message is the node's.
export class Refusal extends Error {
  constructor(status, message) {
    super(message ?? `status ${status}`);
    this.status = status;
  }
}

// call makes a GET, or a POST if there is a body.
export async function call(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`v1/${path}`, {
    method: body ? "POST" : "GET",
    body: JSON.stringify(body),
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(patienceMs),
  });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.error);
}
