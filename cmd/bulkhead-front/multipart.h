/* multipart/form-data (RFC 7578), read as it comes, in constant memory. */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

struct multipart_reader {
	/* disposition is the value of the part's Content-Disposition, or is empty. */
	int (*begin)(void *context, const char *disposition, struct bh_err *err);
	int (*data)(void *context, const void *data, size_t size, struct bh_err *err);
	int (*end)(void *context, struct bh_err *err);
};

struct multipart {
	const struct multipart_reader *reader;
	void *context;
	char *delimiter;
	struct bh_buf pending;
	enum {
		MULTIPART_PREAMBLE,
		MULTIPART_HEAD,
		MULTIPART_DATA,
		MULTIPART_DONE
	} place;
};

/* type is the request's Content-Type. Call multipart_free after a failure too. */
int multipart_start(struct multipart *form, const char *type, const struct multipart_reader *reader,
		    void *context, struct bh_err *err);
int multipart_feed(struct multipart *form, const void *data, size_t size, struct bh_err *err);

/* Fails unless the form has had its last delimiter. */
int multipart_finish(const struct multipart *form, struct bh_err *err);
void multipart_free(struct multipart *form);
