/* The front between a scripted client, a broker that allows everything, and a scripted guest. */
#pragma once

#include "exchange.h"
#include "protocol/envd_frame.h"

#define STAGE_ID "iaaaaaaaaaaaaaaaaaaaaaaa"

/* Starts as { 0 }, and is so again after stage_reset. */
extern struct stage {
	/* Each connection gets the first frame at once, and the rest once its Chunks have ended. */
	struct bh_buf script;

	Serve__Call *call;	/* the broker's last */
	Envd__Request *request; /* the guest's last */
	struct bh_buf received; /* the data of its Chunks, or all that a port got */

	unsigned status;
	struct bh_buf headers; /* as lines */
	struct bh_buf body;
	bool cut_off;
} stage;

extern const Serve__FrontConfig stage_config;

void stage_reset(void);
void stage_add_reply(const Envd__Reply *reply);

/* The request is "METHOD TARGET", headers, an empty line and a body, which is fed in pieces. */
void stage_play(const void *request, size_t size, size_t piece_size);
