// Create and find elements. A string always becomes a text node, never markup.

export function getElement(id) {
  return document.getElementById(id);
}

export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

export function createSvgElement(tagName, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function formatCount(count) {
  return count.toLocaleString("en");
}

export function formatPercent(fraction) {
  return `${Math.round(100 * fraction)}%`;
}
