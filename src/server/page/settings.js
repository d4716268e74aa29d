// The settings dialog. Its values outlast the tab, except for the key.

const dialog = document.getElementById("settings");
const fields = [...dialog.querySelectorAll("[name]")];
const valueOf = (name) => dialog.querySelector(`[name=${name}]`).value;

for (const field of fields) {
  const storage = field.name === "key" ? sessionStorage : localStorage;
  field.value = storage.getItem(`sloop.${field.name}`) ?? "";
  field.addEventListener("input", () => storage.setItem(`sloop.${field.name}`, field.value));
}

export function openSettings(focusedName = "system") {
  dialog.showModal();
  dialog.querySelector(`[name=${focusedName}]`).focus();
}

export function onSettingsClosed(listener) {
  dialog.addEventListener("close", listener);
}

export function apiKey() {
  return valueOf("key").trim();
}

// A chat completion request for these messages, with each setting that is filled in.
export function buildRequest(model, messages) {
  const system = valueOf("system") ? [{ role: "system", content: valueOf("system") }] : [];
  const request = { model, messages: [...system, ...messages] };
  for (const field of fields) {
    if (field.type === "number" && field.value !== "") {
      request[field.name] = field.valueAsNumber;
    }
  }
  if (valueOf("thinking")) {
    request.enable_thinking = valueOf("thinking") === "on";
  }
  return request;
}
