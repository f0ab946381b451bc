/*
 * An error is a kind, an errno and a sentence. A function that can fail takes err last and returns
 * 0 or -errno; only the top of a command or request reports it. Code decides by the kind, the
 * reason or the errno, and never by the sentence.
 */
#pragma once

#include "base/macro.h"

/* The numbers of kinds and reasons cross RPC between releases: add new ones at the end. */
enum bh_err_kind {
	BH_ERR_UNKNOWN,	    /* from a peer that sends no kinds: containerd, or an older release */
	BH_ERR_INTERNAL,    /* of bulkhead or of the host; the caller did nothing wrong */
	BH_ERR_INVALID,	    /* the request is wrong, or names a file that cannot be used */
	BH_ERR_NOT_FOUND,   /* the object of the request */
	BH_ERR_CONFLICT,    /* the object exists already, or is in the wrong state */
	BH_ERR_DENIED,	    /* by a policy, or for lack of a privilege */
	BH_ERR_EXHAUSTED,   /* memory, space, descriptors, or a limit of ours */
	BH_ERR_UNSUPPORTED, /* by this release or this host */
	BH_ERR_CANCELLED,
	BH_ERR_TIMEOUT,
	BH_ERR_GUEST_FAILED,
	BH_ERR_PROGRAM_NOT_FOUND,
	BH_ERR_PROGRAM_NOT_EXECUTABLE,
	BH_ERR_TRANSPORT, /* our own connection to a peer failed; no peer can send this kind */
	BH_ERR_KIND_COUNT,
};

/* What happened to the container, for the few errors that callers must tell apart within a kind. */
enum bh_err_reason {
	BH_REASON_NONE,
	BH_REASON_NO_CONTAINER,
	BH_REASON_ID_IN_USE,
	BH_REASON_CREATING, /* these five: the container is in that state, and should not be */
	BH_REASON_CREATED,
	BH_REASON_RUNNING,
	BH_REASON_PAUSED,
	BH_REASON_STOPPED,
	BH_REASON_LAUNCH_FAILED, /* the request was accepted, but its process could not be set up */
	BH_REASON_COUNT,
};

/* Flat, so that a child can send it up a pipe. */
struct bh_err {
	int code;
	enum bh_err_kind kind;
	enum bh_err_reason reason;
	bool from_peer; /* it arrived as the answer to a call */
	char text[2048];
};

void bh_err_set(struct bh_err *err, int code, bool explain, const char *format, ...) bh_printf(4);
void bh_err_prepend(struct bh_err *err, const char *format, ...) bh_printf(2);

/* Inline, so that compilers and analysers see that a failure is negative. */
static inline int bh_err_result(const struct bh_err *err)
{
	int result = -err->code;

	return result < 0 ? result : -EIO;
}

/*
 * Records a failed system call as "MESSAGE: the errno's description, in lower case". Its kind is
 * INTERNAL, unless the errno means exhausted, unsupported, cancelled or timed out.
 */
#define bh_fail(err, code, ...) (bh_err_set(err, code, true, __VA_ARGS__), bh_err_result(err))

/*
 * Records a refusal, whose message says it all. Its kind follows from the errno: EINVAL is INVALID,
 * ENOENT and ESRCH are NOT_FOUND, EEXIST and EBUSY are CONFLICT, EPERM and EACCES are DENIED.
 */
#define bh_refuse(err, code, ...) (bh_err_set(err, code, false, __VA_ARGS__), bh_err_result(err))

/* Records a refusal with a kind that its errno does not imply. */
#define bh_refuse_as(err, kind, code, ...) \
	(bh_err_set(err, code, false, __VA_ARGS__), bh_classify(err, kind))

/* Records a refusal with a reason. */
#define bh_refuse_because(err, why, code, ...) \
	(bh_err_set(err, code, false, __VA_ARGS__), (err)->reason = (why), bh_err_result(err))

/* Prepends what the caller was doing. */
#define bh_wrap(err, ...) (bh_err_prepend(err, __VA_ARGS__), bh_err_result(err))

/* Changes the kind of a recorded error. */
static inline int bh_classify(struct bh_err *err, enum bh_err_kind kind)
{
	err->kind = kind;
	return bh_err_result(err);
}

/* Makes an INTERNAL error INVALID, after work on a path or a program that the caller named. */
static inline int bh_blame_caller(struct bh_err *err)
{
	return bh_classify(err, err->kind == BH_ERR_INTERNAL ? BH_ERR_INVALID : err->kind);
}
