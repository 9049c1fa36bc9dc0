// How values are spelt. Amounts and times arrive as text, and are never rounded or moved in zone.

const UNKNOWN = "–";

const countText = (count) => (count == null ? UNKNOWN : count.toLocaleString("en"));

const plural = (count, noun) => `${countText(count)} ${noun}${count === 1 ? "" : "s"}`;

function amountText(amount) {
  if (amount == null) return UNKNOWN;
  const [whole, fraction] = amount.split(".");
  return whole.replace(/\B(?=(\d{3})+$)/g, ",") + (fraction ? `.${fraction}` : "");
}

const amountNumber = (amount) => (amount == null ? null : Number(amount));

const momentText = (iso) => (iso == null ? UNKNOWN : iso.slice(0, 16).replace("T", " "));

const windowText = (iso, size) => momentText(iso).slice(0, { month: 7, day: 10 }[size] ?? 16);

function spanText(ms) {
  const hours = Math.floor(ms / 3_600_000);
  return hours < 72 ? `${hours} h` : `${Math.floor(hours / 24)} d`;
}

const measureText = ({ commodity, register, unit }) => [commodity, register, unit].filter(Boolean).join(" · ");
