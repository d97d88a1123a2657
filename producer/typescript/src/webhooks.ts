// Checks a webhook's request, as Standard Webhooks describes.

import { InvalidSignature } from "./errors.js";
import type { Event } from "./types.js";

/** How far a request's time may be from ours, in seconds. An older one may be a replay. */
const TOLERANCE = 300;

/**
 * Gives the event in a request, or throws `InvalidSignature`. `body` must be as it arrived, not parsed and
 * written again. Of several secrets, any one will do.
 */
export async function verifyWebhook(
  body: string | Uint8Array,
  headers: Headers | Record<string, string | string[] | undefined>,
  secret: string | readonly string[],
): Promise<Event> {
  const keys = await Promise.all([secret].flat().map(importKey));
  const header = (name: string): string => {
    if (typeof headers.get === "function") return headers.get(name) ?? "";
    return String(Object.entries(headers).find(([other]) => other.toLowerCase() === name)?.[1] ?? "");
  };
  const sent = header("webhook-timestamp");
  if (!/^\d+$/.test(sent))
    throw new InvalidSignature("the request's webhook headers are missing or malformed");
  if (Math.abs(Date.now() / 1000 - Number(sent)) > TOLERANCE) {
    throw new InvalidSignature("the request's time is over five minutes from this machine's");
  }
  const text = typeof body === "string" ? body : new TextDecoder().decode(body);
  const signed = new TextEncoder().encode(`${header("webhook-id")}.${sent}.${text}`);
  for (const [signature] of header("webhook-signature").matchAll(/(?<=v1,)[A-Za-z0-9+/]{43}=/g)) {
    for (const key of keys) {
      if (await crypto.subtle.verify("HMAC", key, fromBase64(signature), signed)) return JSON.parse(text);
    }
  }
  throw new InvalidSignature("no signature fits the secret and the body");
}

function importKey(secret: string): Promise<CryptoKey> {
  const key = fromBase64(secret.trim().replace(/^whsec_/, ""));
  if (key.length < 24) throw new TypeError("a webhook's secret is `whsec_` and 24 bytes or more in base64");
  return crypto.subtle.importKey("raw", key, { name: "HMAC", hash: "SHA-256" }, false, ["verify"]);
}

function fromBase64(text: string): Uint8Array<ArrayBuffer> {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}
