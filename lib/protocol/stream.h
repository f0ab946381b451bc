/* What the guest agent adds to a stdio stream. Snapshots hold agents, so this never changes. */
#pragma once

/* Starts an output stream's new connection, if the stream has had to drop some of its backlog. */
#define STREAM_DROPPED_NOTICE "[bulkhead: earlier output was dropped while nobody was attached]\r\n"
