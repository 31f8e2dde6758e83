// Call the server's API.

const TOKEN = new URLSearchParams(location.search).get("token");

export const TAB_ID = crypto.randomUUID();

/** POST `message` to the route `name`, and return its JSON. An Error's message is for the user. */
export async function callApi(name, message = {}, options = {}) {
  let response;
  try {
    response = await fetch(`api/${name}?token=${encodeURIComponent(TOKEN)}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(message),
      ...options,
    });
  } catch {
    throw new Error("The server is not responding. Start midface label again, and open its new link.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
