#include "download.h"

#include <ctype.h>
#include <inttypes.h>

#include "answer.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "guest.h"
#include "text.h"

#define DATE_SIZE sizeof("Thu, 01 Jan 1970 00:00:00 GMT")
#define PDF "application/pdf"
#define TEXT(subtype) "text/" subtype "; charset=utf-8"

static const struct {
	const char *extensions, *type;
} types[] = {
	{ "avif", "image/avif" },	  { "css", TEXT("css") },
	{ "csv", TEXT("csv") },		  { "gif", "image/gif" },
	{ "gz tgz", "application/gzip" }, { "htm html", TEXT("html") },
	{ "jpeg jpg", "image/jpeg" },	  { "js mjs", TEXT("javascript") },
	{ "json", "application/json" },	  { "log md py sh toml ts txt yaml yml", TEXT("plain") },
	{ "mp3", "audio/mpeg" },	  { "mp4", "video/mp4" },
	{ "ogg", "audio/ogg" },		  { "pdf", PDF },
	{ "png", "image/png" },		  { "svg", "image/svg+xml" },
	{ "tar", "application/x-tar" },	  { "wasm", "application/wasm" },
	{ "wav", "audio/wav" },		  { "webm", "video/webm" },
	{ "webp", "image/webp" },	  { "xml", TEXT("xml") },
	{ "zip", "application/zip" },
};

void download_read_range(const char *header, Envd__Request *request)
{
	bh_auto(bh_freep) char *copy = bh_strdup(bh_skip_prefix(header ?: "", "bytes="));
	char *to = copy, *from = strsep(&to, "-");
	uint64_t first = 0, last = INT64_MAX;

	if (!to || (!*from && !*to) || (*from && !text_to_number(from, INT64_MAX, &first)) ||
	    (*to && !text_to_number(to, INT64_MAX, &last)) || last < first)
		return;
	request->has_from_end = request->from_end = !*from;
	request->has_offset = request->has_length = true;
	request->offset = first;
	request->length = request->from_end ? last : last - first + 1;
}

static char *tag_of(const Envd__Reply *opening)
{
	return bh_format("\"%" PRIx64 "-%" PRIx64 "\"", (uint64_t)opening->modified_ns,
			 opening->whole_size);
}

static const char *date_of(const Envd__Reply *opening, char out[DATE_SIZE])
{
	time_t seconds = bh_max(opening->modified_ns, 0) / BH_NS_PER_S;
	struct tm fields;

	strftime(out, DATE_SIZE, "%a, %d %b %Y %T GMT", gmtime_r(&seconds, &fields));
	return out;
}

/* Clients send a date back as they got it. */
static bool is_current(const char *versions, const Envd__Reply *opening)
{
	bh_auto(bh_freep) char *tag = tag_of(opening);
	char date[DATE_SIZE];

	return versions && opening->has_whole_size &&
	       (strstr(versions, tag) || bh_streq(versions, date_of(opening, date)));
}

bool download_may_be_partial(const struct exchange *exchange, const Envd__Reply *opening)
{
	const char *version = exchange_header(exchange, "If-Range");

	return opening->has_whole_size && (!version || is_current(version, opening));
}

static const char *type_of(const char *name)
{
	const char *dot = strrchr(name, '.');

	for (size_t i = 0; dot && i < bh_countof(types); i++)
		if (text_list_has(types[i].extensions, dot + 1))
			return types[i].type;
	return "application/octet-stream";
}

/* As RFC 8187 writes it, so that a browser saves the file under its own name. */
static void add_name(struct answer *answer, const char *name)
{
	bh_auto(bh_buf_free) struct bh_buf value = { 0 };

	bh_buf_printf(&value, "inline; filename*=UTF-8''");
	for (const uint8_t *c = (const uint8_t *)name; *c; c++)
		bh_buf_printf(&value, isalnum(*c) || strchr("-._", *c) ? "%c" : "%%%02X", *c);
	answer_add_header(answer, "Content-Disposition", bh_buf_text(&value));
}

static void add_version(struct answer *answer, const Envd__Reply *opening)
{
	bh_auto(bh_freep) char *tag = tag_of(opening);
	char date[DATE_SIZE];

	answer_add_header(answer, "Cache-Control", "private, no-cache");
	if (!opening->has_whole_size)
		return;
	answer_add_header(answer, "Accept-Ranges", "bytes");
	answer_add_header(answer, "ETag", tag);
	answer_add_header(answer, "Last-Modified", date_of(opening, date));
}

/*
 * All sandboxes share this origin, so a page gets one of its own. Browsers show no PDF under that
 * rule, and give its scripts no origin anyway.
 */
static void start_body(struct answer *answer, unsigned status, const char *path,
		       const Envd__Reply *opening)
{
	const char *name = basename(path), *type = type_of(name);

	answer_stream(answer, status, type, opening->has_size ? opening->size : SIZE_UNKNOWN);
	add_name(answer, name);
	if (!bh_streq(type, PDF))
		answer_add_header(answer, "Content-Security-Policy", "sandbox allow-scripts");
}

static int answer_part(struct answer *answer, const Envd__Request *request,
		       const Envd__Reply *opening, struct bh_err *err)
{
	uint64_t size = opening->size, whole = opening->whole_size;
	uint64_t first = request->from_end ? whole - size : request->offset;
	bh_auto(bh_freep) char *range = NULL;

	if (size > whole || (size > 0 && first > whole - size))
		return guest_refuse_garbage(err);
	if (size == 0) {
		range = bh_format("bytes */%" PRIu64, whole);
		answer_start(answer, 416, NULL);
	} else {
		range = bh_format("bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, first, first + size - 1,
				  whole);
		start_body(answer, 206, request->path, opening);
	}
	answer_add_header(answer, "Content-Range", range);
	return 0;
}

int download_answer(struct exchange *exchange, const Envd__Request *request,
		    const Envd__Reply *opening, struct bh_err *err)
{
	struct answer *answer = &exchange->answer;

	if (opening->size > INT64_MAX || (opening->has_whole_size && !opening->has_size))
		return guest_refuse_garbage(err);
	add_version(answer, opening);
	if (is_current(exchange_header(exchange, "If-None-Match")
			       ?: exchange_header(exchange, "If-Modified-Since"),
		       opening))
		answer_start(answer, 304, NULL);
	else if (request->has_length)
		return answer_part(answer, request, opening, err);
	else
		start_body(answer, 200, request->path, opening);
	return 0;
}
