// FNV-1a, as crypto.subtle is missing from a page that comes over a network by plain HTTP.
// Its 32 bits tell keys and texts apart, and are too few to give a key away.

export function checksum(text) {
  let sum = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) sum = Math.imul(sum ^ text.charCodeAt(i), 0x01000193);
  return (sum >>> 0).toString(16);
}
