/*
 * The Model Context Protocol, apart from what carries it: JSON-RPC 2.0, in the revisions that open
 * with a handshake and in the one that does not. http.c and stdio.c are the transports.
 */
#pragma once

#include "exchange.h"
#include "json/span.h"

#define MCP_MESSAGE_MAX JSON_MAX_SIZE
#define MCP_STATELESS_VERSION "2026-07-28"
#define MCP_ID_LENGTH 16

enum mcp_code {
	MCP_NOT_JSON = -32700,
	MCP_BAD_REQUEST = -32600,
	MCP_NO_METHOD = -32601,
	MCP_BAD_PARAMS = -32602,
	MCP_BUSY = -32000,
	MCP_HEADER_MISMATCH = -32020,
	MCP_BAD_VERSION = -32022,
};

struct mcp_message {
	/* The transport sets these, and they outlive the message. */
	struct exchange *client;
	const char *key;
	const char *session; /* what its id belongs to; NULL if nothing can cancel it by that */

	char *id; /* as JSON; NULL unless it is a request */
	char *method;
	char *version; /* the revision that it names, or NULL */
	struct json_span params;

	enum mcp_code code; /* 0 unless it is refused */
	char *refusal;

	struct mcp_message *prev, *next; /* among those that can be cancelled */
};

/* It must be set before any message is read. */
extern const Serve__FrontConfig *mcp_config;

/* Reads a message, whose text must outlive it, and carries out a cancellation. It never blocks. */
void mcp_read(struct mcp_message *message, struct json_span text);

/* Only the first refusal counts. */
void mcp_refuse(struct mcp_message *message, enum mcp_code code, const char *format, ...)
	bh_printf(3);

/* Refuses it unless we speak its version. */
void mcp_check_version(struct mcp_message *message);

/* Whether mcp_answer may take long. */
bool mcp_is_slow(const struct mcp_message *message);

/* Carries it out. Returns the answer, which the caller frees, or NULL if it is to have none. */
char *mcp_answer(struct mcp_message *message);

void mcp_message_free(struct mcp_message *message);

/* Whether the client has gone, or has cancelled the call. */
bool mcp_is_cancelled(const struct exchange *client);

/* Returns MCP_ID_LENGTH random characters, which the caller frees. */
char *mcp_new_id(void);

/* Serves a client on two descriptors, with mcp_config's key, until it has gone. */
void mcp_serve_stdio(int input_fd, int output_fd);
