/* A further network namespace in a guest, which has an agent of its own: see network.proto. */
#pragma once

#include "base/macro.h"

#define ANNEX_PORTS 2048
#define ANNEX_NUMBER_MAX (UINT32_MAX / ANNEX_PORTS - 1)

/* Returns an annex's version of a fixed vsock port. The number 0 is the guest's own namespace. */
static inline uint32_t annex_port(uint32_t annex, uint32_t port)
{
	return annex * ANNEX_PORTS + port;
}
