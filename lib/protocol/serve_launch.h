/* How the two programs of `bulkhead serve` are started. */
#pragma once

/* Its one argument is the number of a descriptor that holds a serve.Config. */
#define SERVE_PROGRAM "bulkhead-serve"

#define FRONT_PROGRAM "bulkhead-front"
#define FRONT_READY "ready"

enum {
	FRONT_FD_REPORT = 1, /* a pipe: it gets FRONT_READY or an error's text, and is closed */
	FRONT_FD_CONFIG = 3, /* holds a serve.FrontConfig */
	FRONT_FD_LISTENER,
	FRONT_FD_BROKER,
	FRONT_FD_PEERS,	    /* a replica's second listener */
	FRONT_FD_MCP_INPUT, /* these two are /dev/null unless the config has a stdio_key */
	FRONT_FD_MCP_OUTPUT,
	FRONT_FD_COUNT,
};

/* The ports that mean something to E2B's SDKs. */
#define SERVE_PORT_ENVD 49983
#define SERVE_PORT_INTERPRETER 49999

#define SERVE_BUILD_LOG_MAX (3 * BH_MIB)

/* A sandbox's id has at least so many lower-case letters and digits. */
#define SERVE_ID_LENGTH 24

/* A replica adds its number to each id, after those. */
#define SERVE_REPLICA_MAX 999

/* A build's id is a UUID. Its last digits are its replica's number, in decimal. */
#define SERVE_BUILD_ID_LENGTH 36
#define SERVE_REPLICA_DIGITS 3

/* What the name of a template or a snapshot means, if it has no tag. */
#define SERVE_DEFAULT_TAG "default"

/* A replica that is silent for so long counts as lost. */
#define SERVE_PEER_PATIENCE_MS 5000
