#include "diff/diff.h"

#include "base/clock.h"
#include "confined/confined.h"

#define TIMEOUT_MS 60000

#define BOLD "\033[1m"
#define RED "\033[31m"
#define GREEN "\033[32m"
#define CYAN "\033[36m"
#define PLAIN "\033[m"

const char *diff_verb(mode_t old_mode, mode_t new_mode)
{
	if (!old_mode)
		return "added";
	return new_mode ? "changed" : "removed";
}

static void describe(mode_t mode, struct bh_buf *out)
{
	if (S_ISLNK(mode))
		bh_buf_printf(out, "symlink");
	else if (S_ISREG(mode))
		bh_buf_printf(out, "mode %o", mode & ALLPERMS);
	else if (S_ISDIR(mode))
		bh_buf_printf(out, "folder, mode %o", mode & ALLPERMS);
	else
		bh_buf_printf(out, "special file");
}

static void add_heading(const char *path, mode_t old, mode_t new, bool color, struct bh_buf *out)
{
	bh_auto(bh_freep) char *name = diff_quote(path);

	bh_buf_printf(out, "%s%s %s", color ? BOLD : "", diff_verb(old, new), name);
	if (old != new || !S_ISREG(new)) {
		bh_buf_printf(out, " (");
		describe(old ?: new, out);
		if (old && new &&old != new) {
			bh_buf_printf(out, " -> ");
			describe(new, out);
		}
		bh_buf_printf(out, ")");
	}
	bh_buf_printf(out, "%s\n", color ? PLAIN : "");
}

static const char *color_of(char mark)
{
	switch (mark) {
	case '+':
		return GREEN;
	case '-':
		return RED;
	case '@':
		return CYAN;
	default:
		return NULL;
	}
}

static void add_line(char mark, const void *text, size_t size, bool color, struct bh_buf *out)
{
	const char *start = color ? color_of(mark) : NULL;

	bh_buf_printf(out, "%s", start ?: "");
	diff_escape(&mark, 1, out);
	diff_escape(text, size, out);
	bh_buf_printf(out, "%s\n", start ? PLAIN : "");
}

/* Takes a line off text, without its newline. Returns NULL at the end. */
static const char *next_line(struct bh_reader *text, size_t *size)
{
	const uint8_t *line = text->next, *end;

	if (text->left == 0)
		return NULL;
	end = memchr(line, '\n', text->left);
	*size = end ? (size_t)(end - line) : text->left;
	return bh_read_view(text, *size + (end != NULL));
}

static void add_whole(char mark, const struct diff_side *side, bool color, struct bh_buf *out)
{
	struct bh_reader text = { side->data, side->size };
	size_t size;

	for (const char *line; (line = next_line(&text, &size));)
		add_line(mark, line, size, color, out);
}

static int add_hunks(const struct diff_side *old, const struct diff_side *new, bool color,
		     struct bh_buf *out, struct bh_err *err)
{
	const struct confined_job job = {
		.argv = (const char *[]){ "diff", "-a", "-u", "/3", "/4", NULL },
		.files = { { old->data, old->size }, { new->data, new->size } },
		.file_count = 2,
		.deadline_ms = bh_deadline_ms(TIMEOUT_MS),
	};
	bh_auto(bh_buf_free) struct bh_buf output = { 0 };
	int status = confined_run(&job, 8 * (old->size + new->size) + BH_KIB, &output, err);
	struct bh_reader text = { output.data, output.size };
	size_t size, number = 0;

	if (status < 0)
		return status;
	if (status != 1)
		return bh_refuse(err, EIO, "diff ended with status %d", status);
	/* The first two lines name the files. */
	for (const char *line; (line = next_line(&text, &size));)
		if (++number > 2 && size > 0)
			add_line(line[0], line + 1, size - 1, color, out);
	return 0;
}

static bool is_too_large(const struct diff_side *side)
{
	return !side->data && side->size > 0;
}

static bool is_binary(const struct diff_side *side)
{
	return side->size > 0 && memchr(side->data, '\0', side->size);
}

int diff_format(const char *path, const struct diff_side *old, const struct diff_side *new,
		unsigned flags, struct bh_buf *out, struct bh_err *err)
{
	bool color = flags & DIFF_COLOR;

	add_heading(path, old->mode, new->mode, color, out);
	if (is_too_large(old) || is_too_large(new)) {
		bh_buf_printf(out, "(too large to show: %zu -> %zu bytes)\n", old->size, new->size);
		return 0;
	}
	if (old->size == new->size && (!old->size || !memcmp(old->data, new->data, old->size)))
		return 0;
	if (!(flags & DIFF_BINARY_AS_TEXT) && (is_binary(old) || is_binary(new))) {
		bh_buf_printf(out, "(binary: %zu -> %zu bytes)\n", old->size, new->size);
		return 0;
	}
	if (old->size > 0 && new->size > 0 && S_ISREG(old->mode) && S_ISREG(new->mode))
		return add_hunks(old, new, color, out, err);
	add_whole('-', old, color, out);
	add_whole('+', new, color, out);
	return 0;
}
