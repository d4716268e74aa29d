// The images and videos that wait to go with the next message.

const list = document.getElementById("attachments");
const waiting = []; // Content parts, one for each child of the list.

function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

// The name stands in for a video, and for an image that the browser cannot show.
export function previewOf(part) {
  if (part.type === "image_url") {
    return Object.assign(new Image(), { src: part.image_url.url, alt: part.name });
  }
  return Object.assign(document.createElement("span"), { textContent: part.name });
}

export async function attach(files) {
  for (const file of [...files]) {
    const type = file.type.startsWith("video/") ? "video_url" : "image_url";
    const part = { type, [type]: { url: await dataUrlOf(file) }, name: file.name };
    const remove = document.createElement("button");
    Object.assign(remove, { ariaLabel: `Remove ${file.name}`, title: "Remove" });
    remove.append(previewOf(part));
    remove.addEventListener("click", () => {
      waiting.splice(waiting.indexOf(part), 1);
      remove.remove();
    });
    waiting.push(part);
    list.append(remove);
  }
}

export const hasAttachments = () => waiting.length > 0;

// A message's content: the text alone, or after all that was waiting.
export function takeContent(text) {
  list.replaceChildren();
  return hasAttachments() ? [...waiting.splice(0), { type: "text", text }] : text;
}
