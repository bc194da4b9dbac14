extends: lsta-gtea61
description: Two-stream LSTA with cross-modal fusion, on GTEA 71.
