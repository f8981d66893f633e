-- LuaSocket's and LuaSec's own modules, unchanged, and the `ssl` module under them.
local socket = require("moonloop.luasocket").install()

local certificates = require "certificates"
local http = require "socket.http"
local https = require "ssl.https"
local ltn12 = require "ltn12"
local lu = require "luaunit"
local ml = require "moonloop"
local network = require "network"
local nginx = require "nginx"
local pair = require "luasocket.pair"
local scenario = require "scenario"
local smtp = require "socket.smtp"
local ssl = require "ssl"
local support = require "support"

local FLOOD = network.FLOOD

local server <close> = nginx.start()

TestHttp = network.suite()

function TestHttp.test_requests_redirects_and_uploads()
  lu.assertEquals(http.request(server.url .. "/redirect"), "hello\n")
  local url, body = server.url .. "/put/file", FLOOD:sub(1, 1 << 20)
  lu.assertEquals(
    select(2, http.request { url = url, method = "PUT", source = ltn12.source.string(body) }),
    201
  )
  lu.assertTrue(http.request(url) == body)
  local port, _ <close> = network.reserve_port()
  lu.assertEquals({ http.request("http://127.0.0.1:" .. port) }, { nil, "connection refused" })
end

function TestHttp.test_requests_overlap_and_one_can_be_cancelled()
  local listener <close>, port = network.listen()
  local url = "http://127.0.0.1:" .. port
  local cancelled = ml.create_task(http.request, url)
  local first <close> = listener:accept()
  first:read_until("\r\n\r\n")
  local answered = ml.create_task(http.request, url)
  local second <close> = listener:accept()
  second:read_until("\r\n\r\n")
  second:write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n")
  lu.assertEquals(answered:await(), "hi")
  cancelled:cancel()
  scenario.assert_cancelled(cancelled)
  lu.assertEquals(first:read("a"), "")
end

local function fetch_verified(url, cafile)
  local body = {}
  local ok, code =
    https.request { url = url, sink = ltn12.sink.table(body), verify = "peer", cafile = cafile }
  return ok and table.concat(body), code
end

function TestHttp.test_https()
  lu.assertEquals(http.request(server.tls_url .. "/hello"), "hello\n")
  lu.assertEquals(https.request(server.urls.self_signed .. "/hello"), "hello\n")
  lu.assertEquals(fetch_verified(server.tls_url .. "/hello", certificates.ca_file), "hello\n")
end

function TestHttp.test_https_that_asks_for_verification_gets_it()
  local refused = { nil, "certificate verify failed" }
  for _, name in ipairs { "expired", "self_signed", "wrong_name" } do
    lu.assertEquals({ fetch_verified(server.urls[name], certificates.ca_file) }, refused, name)
  end
  lu.assertEquals({ fetch_verified(server.tls_url) }, refused)
end

TestSmtp = network.suite()

function TestSmtp.test_a_message_arrives_even_if_its_source_waits()
  local listener <close>, port = network.listen()
  local receiving = ml.create_task(function()
    local client <close>, heard = listener:accept(), {}
    client:write("220 ready\r\n")
    repeat
      local command = client:read_until("\r\n")
      if command == "DATA" then command = client:write("354 go\r\n"):read_until("\r\n.\r\n") end
      heard[#heard + 1] = command
      client:write("250-first\r\n250 ok\r\n")
    until command == "QUIT"
    return heard
  end)
  local lines = { "one\r\n", ".two" }
  local function slow_body()
    socket.sleep(0)
    return table.remove(lines, 1)
  end
  local sent = smtp.send {
    server = network.HOST,
    port = port,
    from = "<a@example.org>",
    rcpt = "<b@example.org>",
    source = smtp.message { headers = { subject = "Hello" }, body = slow_body },
  }
  local heard = receiving:await()
  lu.assertEquals({ sent, heard[3] }, { 1, "RCPT TO:<b@example.org>" })
  lu.assertStrMatches(heard[4], ".*Subject: Hello\r\n.*\r\none\r\n%.%.two")
end

TestSsl = network.suite()

local function config(mode, own, verify)
  return {
    mode = mode,
    protocol = "any",
    certificate = own and own.cert_file,
    key = own and own.key_file,
    cafile = certificates.ca_file,
    verify = verify,
    alpn = "chat",
  }
end

--- Returns a client and a server that have yet to shake hands, and a value that closes them.
local function wrapped_pair(client_config, server_config)
  local near, far = pair()
  local client = assert(ssl.wrap(near, client_config or config("client", nil, "peer")))
  local context = assert(ssl.newcontext(server_config or config("server", certificates.good)))
  local accepted = assert(ssl.wrap(far, context))
  lu.assertEquals(near:getfd(), -1)
  return client,
    accepted,
    support.on_close(function()
      client:close()
      accepted:close()
    end)
end

--- Returns what the server's side gave.
local function shake_hands(client, accepted)
  local connecting = ml.create_task(client.dohandshake, client)
  local done, reason = accepted:dohandshake()
  connecting:await()
  return done, reason
end

function TestSsl.test_a_handshake_goes_on_after_a_timeout()
  local client, accepted, _ <close> = wrapped_pair()
  client:sni("localhost")
  client:settimeout(0)
  lu.assertEquals({ client:dohandshake() }, { false, "wantread" })
  lu.assertEquals({ client:send("in the clear") }, { nil, "closed", 0 })
  local accepting = ml.create_task(accepted.dohandshake, accepted)
  repeat
    socket.select { client }
  until client:dohandshake()
  lu.assertTrue(accepting:await())
  lu.assertEquals({ client:getalpn(), accepted:getsniname() }, { "chat", "localhost" })
  lu.assertEquals(client:info("protocol"), "TLSv1.3")
  lu.assertEquals(
    { client:getpeerverification(), (accepted:getpeerverification()) },
    { true, false }
  )
end

function TestSsl.test_timeouts_and_partial_results()
  local client, accepted, _ <close> = wrapped_pair()
  assert(shake_hands(client, accepted))
  accepted:send("one\ntw")
  lu.assertEquals(client:receive(), "one")
  lu.assertIs(socket.select({ client })[1], client)
  client:settimeout(0.001)
  lu.assertEquals({ client:receive() }, { nil, "wantread", "tw" })
  local _, reason, index = client:send(FLOOD)
  lu.assertEquals({ reason, client:want() }, { "wantwrite", "write" })
  local receiving = ml.create_task(accepted.receive, accepted, "*a")
  client:settimeout(nil)
  lu.assertEquals(client:send("other bytes"), 11)
  client:close()
  lu.assertTrue(receiving:await() == FLOOD:sub(1, index) .. "other bytes")
end

function TestSsl.test_a_cut_connection_is_not_a_clean_end()
  local client, accepted, _ <close> = wrapped_pair()
  assert(shake_hands(client, accepted))
  accepted:send("half")
  require("moonloop.core").socket_shutdown(accepted.stream, "send")
  lu.assertEquals({ client:receive("*a") }, { nil, "unexpected eof while reading", "half" })
end

function TestSsl.test_a_server_verifies_its_clients()
  local insists = { "peer", "fail_if_no_peer_cert" }
  for _, case in ipairs {
    { verify = insists, own = certificates.client, accepted = true },
    { verify = insists, accepted = false },
    { verify = "peer", accepted = true },
    { verify = "peer", own = certificates.self_signed, accepted = false },
  } do
    local client, accepted, _ <close> =
      wrapped_pair(config("client", case.own), config("server", certificates.good, case.verify))
    lu.assertEquals(shake_hands(client, accepted), case.accepted)
  end
end

function TestSsl.test_without_sni_the_host_that_was_connected_to_is_verified()
  local client, accepted, _ <close> = wrapped_pair(nil, config("server", certificates.wrong_name))
  local accepting = ml.create_task(accepted.dohandshake, accepted)
  local done, reason, details = client:dohandshake()
  lu.assertEquals({ done, reason }, { false, "certificate verify failed" })
  lu.assertStrContains(details, "mismatch")
  lu.assertFalse(accepting:await())
end

function TestSsl.test_a_configuration_that_cannot_be_honoured_is_refused()
  for key, value in pairs {
    verify = "pear",
    verifyext = "crl_check",
    mode = "neither",
    cafile = "/none",
    protocol = "tlsv1_3",
    options = "no_tlsv1_2",
  } do
    local wrong = config("client")
    wrong[key] = value
    local context, reason = ssl.newcontext(wrong)
    lu.assertNil(context)
    lu.assertStrContains(reason, value)
  end
end

function TestSsl.test_a_restriction_is_never_ignored()
  for key, value in pairs {
    ciphers = "ECDHE+AESGCM",
    ciphersuites = "TLS_AES_256_GCM_SHA384",
    curve = "secp384r1",
    curveslist = "P-384",
    depth = 1,
    dhparam = print,
  } do
    local strict = config("client")
    strict[key] = value
    lu.assertEquals({ ssl.newcontext(strict) }, { nil, ("unsupported option (%s)"):format(key) })
  end
end

function TestSsl.test_a_cancelled_handshake_closes_the_connection()
  local client, _, _ <close> = wrapped_pair()
  local connecting = network.pending(client.dohandshake, client)
  connecting:cancel()
  scenario.assert_cancelled(connecting)
  lu.assertEquals({ client:dohandshake() }, { false, "closed" })
end

support.main()
