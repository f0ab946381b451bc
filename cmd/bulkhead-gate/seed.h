/* Derives the seed of the authority's key. */
#pragma once

#include "base/err.h"
#include "protocol/gate_channel.h"

/*
 * Makes a keyed hash of the salt, whose key is the next message on fd: the host's secret. That
 * gives the authority of every sandbox, so it never enters this process, which a guest may later
 * take over. A child reads it. Call this while there is only one thread.
 */
int seed_derive(int fd, const ProtobufCBinaryData *salt, uint8_t out[static GATE_SECRET_SIZE],
		struct bh_err *err);
