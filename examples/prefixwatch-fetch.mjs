// A `fetch` for JavaScript and TypeScript agents that posts each provider call to Prefixwatch. Node 20+, no packages.
// It posts to `prefixwatch proxy` on this machine, which sends on only hashes. Prompts and replies go to your server
// instead only with `sendPromptsToServer: true`.

// Other services have paths like these too, so each comes with a field that tells a provider's request.
const ROUTES = [
  [/\/(v1|anthropic)\/messages$/, (body) => body.model && body.messages],
  [/(awPredict|\/model\/.+\/invoke(-with-response-stream)?)$/, (body) => body.anthropic_version],
  [/(\/chat\/completions|\/model\/.+\/converse(-stream)?)$/, (body) => body.messages],
  [/\/deployments\/[^/]+\/responses$/, (body) => body.input],
  [/\/responses$/, (body) => body.model || body.prompt?.id],
  [/:(g|streamG)enerateContent$/, (body) => body.contents],
  [/\/v1\w*(\/projects\/.+)?\/interactions$/, (body) => body.model],
];
const CREDENTIAL =
  /^((extra_)?headers|auth(orization(_token)?|entication|_?config)|api_?(key|auth)|domain_secrets|env|transform)$/i;
const SCHEMA = /^(input_schema|parametersJsonSchema|parameters_json_schema|properties|function)$/;
const MOST_REPLY_BYTES = 16 * 2 ** 20;
const MOST_WAITING_BYTES = 32 * 2 ** 20;
const ATTEMPTS = 4;

export function watchFetch({
  proxy = globalThis.process?.env.PREFIXWATCH_PROXY,
  dsn = globalThis.process?.env.PREFIXWATCH_DSN,
  sendPromptsToServer = false,
  fetch = globalThis.fetch,
  ...labels
} = {}) {
  const destination = proxy ? localProxy(proxy) : dsn ? server(dsn, sendPromptsToServer) : undefined;
  const outbox = destination && openOutbox(destination);

  async function watched(input, init) {
    // The proxy reports the calls that it relays, so they need only their labels.
    if (proxy && destination && isOnLoopback(input?.url ?? input, destination.port)) {
      return fetch(input, { ...init, headers: withLabels(init?.headers ?? input.headers, labels) });
    }
    const began = performance.now();
    // Both at once: the caller may change `init` as soon as this function yields.
    const started = [outbox && describe(input, init), (async () => fetch(input, init))()];
    const [{ value: exchange }, { value: response, reason }] = await Promise.allSettled(started);
    const report = (outcome) => exchange && outbox.post({ ...labels, ...exchange, ...outcome });
    if (!response) {
      report({ status: 0 });
      throw reason;
    }
    if (!exchange) return response;
    const { status, headers } = response;
    const request_id = headers.get("request-id") ?? headers.get("x-request-id") ?? headers.get("x-amzn-requestid");
    if (!response.ok || !response.body) {
      report({ status, request_id }); // an error's text may quote the API key
      return response;
    }
    return copying(response, (reply, firstByteAt) => {
      const body = reply[0] === 0 ? { response_base64: reply.toString("base64") } : { response: reply.toString() };
      report({ status, request_id, ...body, first_byte_ms: firstByteAt && firstByteAt - began });
    });
  }

  return Object.assign(watched, { flush: async () => outbox?.flush() });
}

function localProxy(address) {
  if (!isOnLoopback(address)) return warn("the proxy must be on this machine, as in http://127.0.0.1:8479");
  const { origin, port } = new URL(address);
  return { origin, port, path: "/_prefixwatch/exchanges", advice: "check that `prefixwatch proxy` is running" };
}

function server(dsn, sendPromptsToServer) {
  if (sendPromptsToServer !== true) {
    return warn("a DSN alone sends nothing; start this program with `prefixwatch run --`, which keeps prompts here");
  }
  if (!URL.canParse(dsn)) return warn("the DSN should look like https://KEY@HOST/PROJECT");
  const { origin, pathname, username } = new URL(dsn);
  const path = `${pathname.replace(/\/[^/]+\/?$/, "")}/api/v1/exchanges`;
  return { origin, path, headers: { Authorization: `Bearer ${username}` }, advice: "check the DSN" };
}

function isOnLoopback(address, port) {
  const url = URL.canParse(address) && new URL(address);
  return url && ["127.0.0.1", "localhost"].includes(url.hostname) && url.port === (port ?? url.port);
}

function withLabels(given, labels) {
  const headers = new Headers(given);
  const encode = (value) => encodeURIComponent(Buffer.from(String(value)).toString()); // mends half an emoji
  const stated = (values) => Object.entries(values).filter(([, value]) => value != null);
  const written = {
    capabilities: (owned) => encode(JSON.stringify(owned)),
    tags: (tags) => stated(tags).map((pair) => pair.map(encode).join("=")).join(),
  };
  for (const [name, value] of stated(labels)) headers.set(`x-prefixwatch-${name}`, (written[name] ?? encode)(value));
  return headers;
}

async function describe(input, init) {
  const { origin, pathname } = new URL(input.url ?? input);
  const method = init?.method ?? input.method ?? "GET";
  const [, isProviders] = ROUTES.find(([path]) => path.test(pathname)) ?? [];
  if (method.toUpperCase() !== "POST" || !isProviders) return undefined;
  const time = new Date().toISOString();
  const sent = init?.body ?? input.clone().text();
  const text = await (typeof sent === "string" || sent instanceof Promise ? sent : new TextDecoder().decode(sent));
  const body = JSON.parse(text);
  if (!isProviders(body)) return undefined;
  const holders = [body, ...(Array.isArray(body.input) ? body.input : [])];
  const tools = holders.map((holder) => [holder?.tools, holder?.added_tools, holder?.removed_tools]);
  const connections = [tools, body.mcp_servers, body.data_sources, body.environment];
  const dropped = dropCredentials(connections) + dropCredentials(body, false);
  // As it was sent where possible, since parsing puts keys such as "1" first.
  return { id: crypto.randomUUID(), time, url: origin + pathname, request: dropped ? JSON.stringify(body) : text };
}

// Requests carry the keys to MCP servers and search services. Gives how many it took out.
function dropCredentials(value, deep = true) {
  const names = value && typeof value === "object" ? Object.keys(value) : [];
  if (names.some((name) => SCHEMA.test(name)) || value?.type === "function") return 0;
  let count = 0;
  for (const name of names) {
    const before = value[name];
    if (CREDENTIAL.test(name)) delete value[name];
    else if (/^(url|server_url|endpoint)$/.test(name) && typeof before === "string") {
      value[name] = before.split("?")[0].replace(/\/\/[^/]*@/, "//");
    } else if (deep) count += dropCredentials(before);
    count += value[name] !== before;
  }
  return count;
}

// Not `response.clone()`, which would keep the provider generating after the agent has cancelled.
function copying(response, done) {
  const reader = response.body.getReader();
  let chunks = [];
  let size = 0;
  let firstByteAt;
  const finish = () => {
    if (chunks) done(Buffer.concat(chunks), firstByteAt);
    chunks = undefined;
  };
  reader.closed.catch(finish); // an abort or a broken connection, whether or not a read is waiting
  const body = new ReadableStream({
    async pull(controller) {
      const { value, done: ended } = await reader.read();
      if (ended) {
        finish();
        return controller.close();
      }
      firstByteAt ??= performance.now();
      if ((size += value.length) <= MOST_REPLY_BYTES) chunks?.push(value);
      controller.enqueue(value);
    },
    cancel(reason) {
      finish();
      return reader.cancel(reason);
    },
  });
  return Object.defineProperty(new Response(body, response), "url", { value: response.url });
}

function openOutbox({ origin, path, ...destination }) {
  const headers = { ...destination.headers, "Content-Type": "application/x-ndjson" };
  const waiting = new Set();
  let waitingBytes = 0;

  async function deliver(body) {
    for (let attempt = 1; ; attempt++) {
      const options = { method: "POST", headers, body, redirect: "manual", signal: AbortSignal.timeout(5000) };
      const answer = await globalThis.fetch(origin + path, options).catch(() => undefined);
      const receipt = await answer?.json().catch(() => undefined);
      if (answer?.ok) return;
      if (attempt === ATTEMPTS || (answer && answer.status < 500 && answer.status !== 429)) {
        const advice = (answer?.status === 400 && receipt?.detail) || destination.advice;
        throw new Error(`${origin} ${answer ? `answered ${answer.status}` : "cannot be reached"}; ${advice}`);
      }
      const seconds = Math.min(Number(answer?.headers.get("retry-after")) || 2 ** attempt / 8, 10);
      await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    }
  }

  return {
    post(exchange) {
      const line = JSON.stringify(exchange, (_, value) => (typeof value === "bigint" ? String(value) : value));
      if (waitingBytes + line.length > MOST_WAITING_BYTES) return warn(`${origin} is not keeping up`);
      waitingBytes += line.length;
      const delivery = deliver(line)
        .catch((error) => warn(error.message))
        .finally(() => {
          waitingBytes -= line.length;
          waiting.delete(delivery);
        });
      waiting.add(delivery);
    },
    flush: async () => void (await Promise.all(waiting)),
  };
}

let warned = false;

function warn(reason) {
  if (!warned) console.warn(`Prefixwatch is dropping calls: ${reason}.`);
  warned = true;
}
