-- Uses both optional modules: moonloop.http fetches a page from a server on moonloop.tls.
local http = require "moonloop.http"
local ml = require "moonloop"
local process = require "moonloop.process"
local tls = require "moonloop.tls"

ml.run(function()
  local make_certificate = "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem "
    .. "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
  local made = assert(process.run { "sh", "-c", make_certificate })
  assert(made.code == 0, made.stderr)

  local listener <close> =
    assert(tls.listen("127.0.0.1", 0, { cert_file = "cert.pem", key_file = "key.pem" }))
  ml.create_task(listener.serve, listener, function(client)
    client:read_until("\r\n\r\n")
    client:write("HTTP/1.1 200 OK\r\nContent-Length: 7\r\nConnection: close\r\n\r\nfetched")
  end)
  local url = ("https://127.0.0.1:%d/"):format(listener:address().port)
  print(assert(http.get(url, { ca_file = "cert.pem", proxy = false })).body)
end)
