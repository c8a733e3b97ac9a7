// Asks for a token, and forgets it.
import { byId, show } from "./dom.js";

const refusal = "This node does not know that token.";

// askForToken reloads a page that has shown figures, which leaves no key value in
// its elements or its memory. It resolves when a token has been entered.
export function askForToken(hasShownFigures) {
  const refused = sessionStorage.getItem("token") !== null || sessionStorage.getItem("refused") !== null;
  sessionStorage.removeItem("token");
  sessionStorage.removeItem("refused");
  if (hasShownFigures) {
    if (refused) sessionStorage.setItem("refused", "");
    document.body.replaceChildren();
    location.reload();
    return new Promise(() => {});
  }
  show("warnings");
  show("identity");
  show("refusal", refused ? refusal : "");
  const form = byId("sign-in");
  form.hidden = false;
  byId("token").focus();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      const token = byId("token").value.trim();
      form.reset();
      if (!/^[ -~]+$/.test(token)) return show("refusal", "A token has only ASCII letters, digits and punctuation.");
      sessionStorage.setItem("token", token);
      form.hidden = true;
      resolve();
    };
  });
}

export function signOut() {
  sessionStorage.removeItem("token");
  location.reload();
}
