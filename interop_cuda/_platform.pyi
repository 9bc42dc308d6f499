from interop._device import Platform

PLATFORM: Platform
