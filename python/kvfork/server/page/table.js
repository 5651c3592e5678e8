// CSV for spreadsheets, by the rules of cli/tables/formats.py.

const FORMULA = /^([\t\r]|\s*[-+=@\uff0b\uff0d\uff1d\uff20])/;
const NUMBER = /^[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?$/;
const BOM = "\ufeff"; // Without it, Excel does not take the file for UTF-8.

function cell(value) {
  const text = String(value ?? "").replaceAll("\0", "\u2400");
  const guard = FORMULA.test(text) && !NUMBER.test(text) ? "'" : "";
  return `"${guard}${text.replaceAll('"', '""')}"`;
}

export function saveTable(name, rows) {
  const lines = rows.map((row) => `${row.map(cell).join(",")}\r\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([BOM, ...lines], { type: "text/csv" }));
  link.download = name;
  link.click();
  URL.revokeObjectURL(link.href);
}
