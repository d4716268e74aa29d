// Turns Markdown into elements. The source only ever becomes text nodes and checked link targets,
// so HTML in it is shown and never run. Images become links, since loading one would tell another
// host what the model wrote.

const MOST_DEPTH = 12; // Of lists, quotes and emphasis. Anything deeper is plain text.

const FENCE = /^(\s*)(`{3,}|~{3,})([^`]*)$/;
const HEADING = /^ {0,3}(#{1,6}) (.*)$/;
const RULE = /^ {0,3}([-*_])( ?\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[\s|:-]+$/;

// Spans have a bounded length, so that marks which never close cannot make the search quadratic.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[\\`*_~|#<>[\]])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>.{1,1000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^\][]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})\)/,
    /\*\*(?=\S)(?<strong>.{1,1000}?)(?<=\S)\*\*(?!\*)/,
    /~~(?=\S)(?<del>.{1,1000}?)(?<=\S)~~/,
    /(?<![\w*])(?<mark>[*_])(?![\s*_])(?<em>.{1,1000}?)(?<![\s*_])\k<mark>(?![\w*])/,
    /(?<address>https?:\/\/[^\s<>]{0,2000}[\w/])/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

function element(tag, children = [], properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) {
    node.append(child);
  }
  return node;
}

function link(href, children) {
  return element("a", children, { href, target: "_blank", rel: "noopener noreferrer" });
}

function renderSpan(match, depth) {
  const { escaped, code, label, target, address } = match.groups;
  if (code) {
    return element("code", [code]);
  }
  if (target) {
    const isWebAddress = /^(https?:\/\/|mailto:)/i.test(target);
    return isWebAddress ? link(target, renderSpans(label || target, depth + 1)) : match[0];
  }
  if (address) {
    return link(address, [address]);
  }
  const tag = ["strong", "del", "em"].find((name) => match.groups[name]);
  return tag ? element(tag, renderSpans(match.groups[tag], depth + 1)) : escaped;
}

function renderSpans(text, depth) {
  const nodes = [];
  let done = 0;
  for (const match of depth < MOST_DEPTH ? text.matchAll(SPAN) : []) {
    nodes.push(text.slice(done, match.index), renderSpan(match, depth));
    done = match.index + match[0].length;
  }
  return [...nodes, text.slice(done)];
}

function renderCode(language, text) {
  const caption = element("div", [element("span", [language])]);
  // A browser offers the clipboard only to localhost and HTTPS.
  if (navigator.clipboard) {
    const copy = element("button", ["Copy"], {
      onclick: () => navigator.clipboard.writeText(text).then(() => (copy.textContent = "Copied")),
    });
    caption.append(copy);
  }
  const listing = element("pre", [element("code", [text])]);
  return element("div", [caption, listing], { className: "code" });
}

function renderTable(head, rows, depth) {
  const renderRow = (line, tag) => {
    const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
    const texts = cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
    return element("tr", texts.map((text) => element(tag, renderSpans(text, depth))));
  };
  const table = element("table", [renderRow(head, "th"), ...rows.map((row) => renderRow(row, "td"))]);
  return element("div", [table], { className: "table" });
}

function indentOf(line) {
  return line.length - line.trimStart().length;
}

function outdent(line, spaces) {
  return line.slice(Math.min(spaces, indentOf(line)));
}

// The first line from `start` on that does not pass the test.
function skipWhile(lines, start, test) {
  let end = start;
  while (end < lines.length && test(lines[end], end)) {
    ++end;
  }
  return end;
}

// Each reader looks for its kind of block at `start`. If one is there, it returns the line after it
// and a function that renders it.

function readCode(lines, start) {
  const [, indent, fence, language] = lines[start].match(FENCE) ?? [];
  if (!fence) {
    return null;
  }
  const closes = (line) => line.startsWith(fence) && !line.replaceAll(fence[0], "");
  const end = skipWhile(lines, start + 1, (line) => !closes(line.trim()));
  const body = lines.slice(start + 1, end).map((line) => outdent(line, indent.length));
  return { end: end + 1, render: () => renderCode(language.trim(), body.join("\n")) };
}

function readHeading(lines, start, depth) {
  const [, marks, text] = lines[start].match(HEADING) ?? [];
  // The page's own headings take the first two levels.
  const render = () => element(`h${Math.min(marks.length + 2, 6)}`, renderSpans(text, depth));
  return marks && { end: start + 1, render };
}

function readRule(lines, start) {
  return RULE.test(lines[start]) && { end: start + 1, render: () => element("hr") };
}

function readQuote(lines, start, depth) {
  const end = skipWhile(lines, start, (line) => QUOTE.test(line));
  const inside = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return end > start && { end, render: () => element("blockquote", renderBlocks(inside, depth + 1)) };
}

function readList(lines, start, depth) {
  const [first, indent, number] = lines[start].match(ITEM) ?? [];
  const items = [];
  let end = start;
  while (first && end < lines.length) {
    const [marker, , itsNumber] = lines[end].match(ITEM) ?? [];
    if (!marker || Boolean(itsNumber) !== Boolean(number)) {
      break;
    }
    const next = skipWhile(lines, end + 1, (line) => !line.trim() || indentOf(line) > indent.length);
    const rest = lines.slice(end + 1, next).map((line) => outdent(line, marker.length));
    items.push([lines[end].slice(marker.length), ...rest]);
    end = next;
  }
  const render = () => {
    const children = items.map((item) => element("li", renderBlocks(item, depth + 1)));
    return number ? element("ol", children, { start: number }) : element("ul", children);
  };
  return first && { end, render };
}

function startsTable(lines, start) {
  return lines[start].includes("|") && TABLE_RULE.test(lines[start + 1] ?? "");
}

function readTable(lines, start, depth) {
  if (!startsTable(lines, start)) {
    return null;
  }
  const end = skipWhile(lines, start + 2, (line) => line.includes("|"));
  return { end, render: () => renderTable(lines[start], lines.slice(start + 2, end), depth) };
}

function readParagraph(lines, start, depth) {
  const continues = (line, index) =>
    line.trim() &&
    !startsTable(lines, index) &&
    ![FENCE, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(line));
  const end = skipWhile(lines, start + 1, continues);
  return { end, render: () => element("p", renderSpans(lines.slice(start, end).join("\n"), depth)) };
}

const READERS = [readCode, readHeading, readRule, readQuote, readList, readTable, readParagraph];

function* readBlocks(lines, depth) {
  const isBlank = (line) => !line.trim();
  for (let start = skipWhile(lines, 0, isBlank); start < lines.length; ) {
    let block = null;
    for (const read of depth < MOST_DEPTH ? READERS : [readParagraph]) {
      block ||= read(lines, start, depth);
    }
    yield { source: lines.slice(start, block.end).join("\n"), render: block.render };
    start = skipWhile(lines, block.end, isBlank);
  }
}

function renderBlocks(lines, depth) {
  return Array.from(readBlocks(lines, depth), (block) => block.render());
}

// Shows a growing text. Blocks that did not change keep their elements, and so a user's selection.
export class MarkdownView {
  #container;
  #shown = [];

  constructor(container) {
    this.#container = container;
  }

  show(text) {
    const blocks = [...readBlocks(text.split(/\r?\n/), 0)];
    const isShown = (block, index) => block.source === this.#shown[index]?.source;
    const kept = skipWhile(blocks, 0, isShown);
    for (const { node } of this.#shown.splice(kept)) {
      node.remove();
    }
    for (const { source, render } of blocks.slice(kept)) {
      this.#shown.push({ source, node: this.#container.appendChild(render()) });
    }
  }
}
