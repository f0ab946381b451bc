/* The tools that read, write and list a sandbox's files. */
#include <inttypes.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "guest.h"
#include "mcp/clip.h"
#include "mcp/tool.h"
#include "text.h"

#define TEXT_PIECE_SIZE (48 * BH_KIB)
#define BINARY_PIECE_SIZE (24 * BH_KIB) /* whose base64 can be joined to the next piece's */
#define LISTING_SIZE_MAX (32 * BH_KIB)
#define DEPTH_MAX 16

#define PATH(needed, what)                                                                     \
	TOOL_PARAMETER(path, TEXT, what " A relative path starts in the home folder.", needed, \
		       .most = PATH_MAX)

static const char *const encodings[] = { "utf-8", "base64", NULL };

static int ask(struct tool_run *run, Envd__Request request, const char *path, char *action,
	       Envd__Reply **opening, struct bh_err *err)
{
	request.path = (char *)path;
	run->guest.access.action = action;
	return guest_ask(&run->guest, &request, opening, err);
}

static int receive(struct tool_run *run, Envd__Reply **out, struct bh_err *err)
{
	if (tool_check(run, run->guest.deadline_ms, err) < 0)
		return bh_err_result(err);
	return guest_receive(&run->guest, out, err);
}

int tool_download(struct tool_run *run, const char *path, uint64_t offset, size_t most,
		  struct bh_buf *out, uint64_t *left, struct bh_err *err)
{
	bh_auto(bh_message_freep) Envd__Reply *opening = NULL;
	Envd__Request request = ENVD__REQUEST__INIT;

	request.kind = ENVD__REQUEST__KIND__READ;
	request.has_offset = true;
	request.offset = offset;
	if (ask(run, request, path, "Download", &opening, err) < 0)
		return bh_err_result(err);
	*left = opening->has_size && opening->size > most ? opening->size - most : SIZE_UNKNOWN;
	for (size_t room = most;;) {
		bh_auto(bh_message_freep) Envd__Reply *reply = NULL;

		if (receive(run, &reply, err) < 0)
			return bh_err_result(err);
		if (reply->done) {
			*left = 0;
			return 0;
		}
		if (reply->data.len == 0)
			return guest_refuse_garbage(err);
		bh_buf_append(out, reply->data.data, bh_min(reply->data.len, room));
		if (reply->data.len > room)
			return 0;
		room -= reply->data.len;
	}
}

/* A cancellation waits for this, as it would leave half a file. */
int tool_upload(struct tool_run *run, const char *path, const struct bh_buf *data,
		Envd__Reply **out, struct bh_err *err)
{
	Envd__Request request = ENVD__REQUEST__INIT;
	int result;

	request.kind = ENVD__REQUEST__KIND__WRITE;
	run->guest.client_fd = -1;
	result = ask(run, request, path, "Upload", NULL, err)
			 ?: guest_send(&run->guest, data->data, data->size, false, err)
			 ?: guest_finish(&run->guest, out, err);
	run->guest.client_fd = run->client->client_fd;
	if (result != 0)
		return bh_err_result(err);
	return (*out)->entry ? 0 : guest_refuse_garbage(err);
}

/* Returns whether the file, of which start and left tell, is an image that is now in the result. */
static int attach_image(struct tool_run *run, const struct bh_buf *start, uint64_t left,
			struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf data = { 0 };

	if (run->args.offset > 0 || run->args.encoding || !tool_image_type(start) ||
	    clip_is_text(start->data, start->size))
		return false;
	if (left == 0)
		return tool_attach_image(run, start);
	if (left <= TOOL_IMAGE_SIZE_MAX - start->size)
		return tool_download(run, run->args.path, 0, TOOL_IMAGE_SIZE_MAX, &data, &left, err)
			       ?: left == 0 && tool_attach_image(run, &data);
	return bh_refuse(
		err, EFBIG,
		"the image has more than %d KiB: make a smaller copy to look at, or give the encoding base64",
		(int)(TOOL_IMAGE_SIZE_MAX / BH_KIB));
}

static void tell_rest(struct tool_run *run, size_t shown, size_t read, uint64_t left)
{
	if (shown == read && left == 0)
		return;
	bh_buf_printf(&run->text, "[cut: this is %zu bytes", shown);
	if (left != SIZE_UNKNOWN)
		bh_buf_printf(&run->text, " of %" PRIu64, run->args.offset + read + left);
	bh_buf_printf(&run->text, ". Read on with offset %" PRIu64 "]\n", run->args.offset + shown);
}

/* The contents are a block of their own, so that no remark can pass for a part of them. */
static int attach_piece(struct tool_run *run, struct bh_buf *data, uint64_t left,
			struct bh_err *err)
{
	size_t size = left > 0 ? clip_whole_size(data->data, data->size) : data->size;
	bh_auto(bh_buf_free) struct bh_buf shown = { 0 };

	if (!bh_streq(run->args.encoding, "base64") && clip_is_text(data->data, size)) {
		bh_buf_append(&shown, data->data, size);
	} else if (bh_streq(run->args.encoding, "utf-8")) {
		return bh_refuse(err, EILSEQ, "those bytes are not UTF-8 text: leave encoding out");
	} else {
		size = bh_min(data->size, BINARY_PIECE_SIZE);
		text_add_base64(&shown, data->data, size);
		if (!run->args.encoding)
			bh_buf_printf(&run->text, "[this is not UTF-8 text, so it is in base64]\n");
	}
	tell_rest(run, size, data->size, left);
	tool_attach_text(run, bh_buf_text(&shown));
	return 0;
}

static int read_file(struct tool_run *run, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf data = { 0 };
	uint64_t left = 0;
	int is_image;

	if (tool_download(run, run->args.path, run->args.offset, TEXT_PIECE_SIZE, &data, &left,
			  err) < 0)
		return bh_err_result(err);
	if (data.size == 0) {
		bh_buf_printf(&run->text, run->args.offset
						  ? "[the file has nothing at that offset]\n"
						  : "[the file is empty]\n");
		return 0;
	}
	is_image = attach_image(run, &data, left, err);
	return is_image ? bh_min(is_image, 0) : attach_piece(run, &data, left, err);
}

const struct tool tool_read_file = {
	"read_file",
	"Reads a file in a sandbox. Text comes as it is, a PNG, JPEG, GIF or WebP as an image, and anything else in base64. "
	"A long file comes in pieces, and each says at which offset the next begins.",
	TOOL_PARAMETERS(
		TOOL_SANDBOX_ID, PATH(true, "The file."),
		TOOL_PARAMETER(offset, NUMBER, "The byte to start at.", .most = TOOL_OFFSET_MAX),
		TOOL_PARAMETER(encoding, TEXT,
			       "Insist on this form. By default it follows from the contents.",
			       .choices = encodings)),
	.enters = true,
	.only_reads = true,
	.run = read_file,
};

/* Whole groups only: a decoder would drop the bits of a last one that was cut off. */
static bool decode_content(const struct tool_args *args, struct bh_buf *out)
{
	size_t digits = 0;

	if (!bh_streq(args->encoding, "base64")) {
		bh_buf_printf(out, "%s", args->content);
		return true;
	}
	for (const char *c = args->content; *c; c++)
		digits += !strchr("= \t\r\n", *c);
	return digits % 4 != 1 && text_from_base64(args->content, out);
}

static int write_file(struct tool_run *run, struct bh_err *err)
{
	bh_auto(bh_message_freep) Envd__Reply *reply = NULL;
	bh_auto(bh_buf_free) struct bh_buf data = { 0 };

	if (!decode_content(&run->args, &data))
		return bh_refuse(err, EINVAL, "content is not in base64, so nothing was written");
	if (tool_upload(run, run->args.path, &data, &reply, err) < 0)
		return bh_err_result(err);
	bh_buf_printf(&run->text, "Wrote %zu bytes to %.*s\n", data.size, PATH_MAX,
		      reply->entry->path);
	return 0;
}

const struct tool tool_write_file = {
	"write_file",
	"Writes a file in a sandbox, in the place of any that is there, and makes the folders above it.",
	TOOL_PARAMETERS(
		TOOL_SANDBOX_ID, PATH(true, "The file."),
		TOOL_PARAMETER(content, TEXT, "All that the file is to hold.", true),
		TOOL_PARAMETER(encoding, TEXT,
			       "The form of content: utf-8 by default, or base64 for binary data.",
			       .choices = encodings)),
	.enters = true,
	.run = write_file,
};

/* A name stays on its line, and its odd bytes are written as bash's $'...' takes them. */
static void add_name(struct bh_buf *out, const char *name)
{
	for (const char *end = name + strnlen(name, PATH_MAX); name < end;) {
		size_t size = (uint8_t)*name < ' ' || *name == '\\' ? 0 : bh_utf8_size(name);

		if (size > 0)
			bh_buf_append(out, name, size);
		else
			bh_buf_printf(out, "\\x%02x", (uint8_t)*name);
		name += size ?: 1;
	}
}

static void add_entry(struct bh_buf *out, const Envd__Entry *entry)
{
	if (S_ISREG(entry->mode))
		bh_buf_printf(out, "file %" PRIu64 " ", entry->size);
	else
		bh_buf_printf(out, S_ISDIR(entry->mode) ? "folder "
				   : entry->target	? "link "
							: "special ");
	add_name(out, entry->path);
	if (entry->target) {
		bh_buf_printf(out, " -> ");
		add_name(out, entry->target);
	}
	bh_buf_printf(out, "\n");
}

static int list_files(struct tool_run *run, struct bh_err *err)
{
	Envd__Request request = ENVD__REQUEST__INIT;

	request.kind = ENVD__REQUEST__KIND__LIST_FOLDER;
	request.has_depth = true;
	request.depth = run->args.depth;
	if (ask(run, request, run->args.path ?: "~", "ListDir", NULL, err) < 0)
		return bh_err_result(err);
	for (size_t count = 0;; count++) {
		bh_auto(bh_message_freep) Envd__Reply *reply = NULL;

		if (receive(run, &reply, err) < 0)
			return bh_err_result(err);
		if (reply->done) {
			bh_buf_printf(&run->text, "%s",
				      count == 0 ? "[the folder is empty]\n" : "");
			return 0;
		}
		if (!reply->entry)
			return guest_refuse_garbage(err);
		if (run->text.size > LISTING_SIZE_MAX) {
			bh_buf_printf(&run->text,
				      "[cut after %zu entries: list less, or run find]\n", count);
			return 0;
		}
		add_entry(&run->text, reply->entry);
	}
}

const struct tool tool_list_files = {
	"list_files",
	"Lists a folder in a sandbox, hidden files included. Each line has a kind, a file's size in bytes, and a path.",
	TOOL_PARAMETERS(TOOL_SANDBOX_ID,
			PATH(false, "The folder, which is the home folder by default."),
			TOOL_PARAMETER(depth, NUMBER, "How many levels of folders to list.",
				       .least = 1, .most = DEPTH_MAX, .preset = 1)),
	.enters = true,
	.only_reads = true,
	.run = list_files,
};
