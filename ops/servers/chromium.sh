# shellcheck shell=bash
# Not a server: each test starts a browser of its own.
install_server() { debian chromium chromium; }

start_server() { publish "TEST_CHROMIUM=$(command -v chromium)"; }
