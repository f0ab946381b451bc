/* JSON in tests is written with single quotes, to spare the backslashes. */
#pragma once

#include "unit.h"

#include "base/alloc.h"
#include "json/json.h"

static inline char *requote(const char *text)
{
	char *json = bh_strdup(text);

	for (char *c = json; *c; c++)
		if (*c == '\'')
			*c = '"';
	return json;
}

static inline int try_decode(const char *text, const ProtobufCMessageDescriptor *descriptor,
			     unsigned flags, void *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *json = requote(text);

	return json_decode(json, strlen(json), descriptor, flags, out, err);
}

static inline void *decode(const char *text, const ProtobufCMessageDescriptor *descriptor)
{
	struct bh_err err;
	void *message = NULL;

	if (try_decode(text, descriptor, 0, &message, &err) < 0)
		fail_msg("%s: %s", text, err.text);
	return message;
}
