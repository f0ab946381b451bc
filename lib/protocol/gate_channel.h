/*
 * How the supervisor and bulkhead-gate talk, in the messages of protocol/gate.proto.
 *
 * The gate starts in two steps, each answered with an Outcome: it is sent Rules, and then a
 * Resolver. If the guest needs an Authority, that follows the first Outcome. After the second the
 * gate is in its jail, and sends Events. It may be sent a policy.File with new egress rules, which
 * it confirms with an Event. It exits when the supervisor hangs up.
 */
#pragma once

#include "base/err.h"
#include "base/message.h"
#include "protocol/gate.pb-c.h"

#define GATE_PROGRAM "bulkhead-gate"
/* The most that the gate may send at once. */
#define GATE_MESSAGE_SIZE_MAX (8 * BH_KIB)
/* The size of the host's secret, and of the seed that is derived from it. */
#define GATE_SECRET_SIZE 32

/* The descriptors that the gate starts with. */
enum {
	GATE_FD_CONTROL = 3, /* SOCK_SEQPACKET */
	GATE_FD_STREAMS,     /* vm_listen's socket for RELAY_PORT_EGRESS */
	GATE_FD_END,
};

/* These carry a message of any size, in a file. The gate sends none from its jail. */
int gate_send_step(int fd, const void *message, struct bh_err *err);
void *gate_receive_step(int fd, const ProtobufCMessageDescriptor *type);

/*
 * These carry a message from the gate. Receiving does not wait, and gives NULL for anything but a
 * whole message.
 */
void gate_send(int fd, const void *message);
void *gate_receive(int fd, const ProtobufCMessageDescriptor *type);
