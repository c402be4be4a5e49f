# The Chromium browser.
provide() { need chromium chromium /usr/lib/chromium/chromium; }
