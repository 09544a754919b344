// Finding a label from a few typed letters.

const ALSO = { true: "yes", false: "no" };

/** Lower case without accents, and with `card_arrival`, `cardArrival` and `card-arrival` as the same two words. */
const words = (text) =>
  text
    .replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2")
    .normalize("NFD")
    .replace(/[\u0300-\u036f]/g, "")
    .toLowerCase()
    .split(/[\s_\-/.,:;()]+/)
    .filter(Boolean);

const allBegin = (typed, among) => typed.every((part) => among.some((word) => word.startsWith(part)));

/** Lower is better, and -1 is no match. */
function rank(query, { value, definition }) {
  const [typed, name] = [words(query), words(value ?? "none")];
  const [wanted, whole] = [typed.join(" "), name.join(" ")];
  if (!typed.length) return value?.includes(query) ? Number(value !== query) : -1;
  return [
    value === query,
    whole === wanted,
    whole.startsWith(wanted) || (Object.hasOwn(ALSO, whole) && ALSO[whole].startsWith(wanted)),
    allBegin(typed, name),
    name.length > 1 && name.map((word) => word[0]).join("").startsWith(wanted),
    typed.every((part) => whole.includes(part)),
    allBegin(typed, [...name, ...words(definition)]),
  ].indexOf(true);
}

function search(query, options) {
  const ranked = options.map((option) => [rank(query, option), option]).filter(([place]) => place >= 0);
  return ranked.sort(([one], [two]) => one - two).map(([, option]) => option);
}
