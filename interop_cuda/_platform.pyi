from interop._exchange.devices import Platform

PLATFORM: Platform
