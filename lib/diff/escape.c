#include "base/alloc.h"
#include "diff/diff.h"

/* Characters that control a terminal, reorder text or take no room. A model reads them anyway. */
static const struct {
	uint32_t first, last;
} unseen[] = {
	{ 0x80, 0xa0 },	      { 0xad, 0xad },	    { 0x34f, 0x34f },	   { 0x61c, 0x61c },
	{ 0x115f, 0x1160 },   { 0x17b4, 0x17b5 },   { 0x180b, 0x180f },	   { 0x2000, 0x200f },
	{ 0x2028, 0x202f },   { 0x205f, 0x206f },   { 0x3164, 0x3164 },	   { 0xe000, 0xf8ff },
	{ 0xfe00, 0xfe0f },   { 0xfeff, 0xfeff },   { 0xffa0, 0xffa0 },	   { 0xfff0, 0xffff },
	{ 0x1bca0, 0x1bca3 }, { 0x1d173, 0x1d17a }, { 0xe0000, 0x10ffff },
};

static bool is_unseen(uint32_t code)
{
	for (size_t i = 0; i < bh_countof(unseen); i++)
		if (code >= unseen[i].first && code <= unseen[i].last)
			return true;
	return false;
}

/* Appends the first character of text, and returns its size. */
static size_t escape_character(const uint8_t *text, size_t left, struct bh_buf *out)
{
	char character[5] = "";
	uint32_t code;
	size_t size;

	memcpy(character, text, bh_min(left, sizeof(character) - 1));
	size = bh_utf8_size(character);
	if (size == 0 || text[0] < ' ' || text[0] == 0x7f) {
		bh_buf_printf(out, "\\x%02x", text[0]);
		return 1;
	}
	code = size == 1 ? text[0] : text[0] & (0x7f >> size);
	for (size_t i = 1; i < size; i++)
		code = code << 6 | (text[i] & 0x3f);
	if (is_unseen(code))
		bh_buf_printf(out, "\\u{%x}", code);
	else
		bh_buf_append(out, text, size);
	return size;
}

void diff_escape(const void *text, size_t size, struct bh_buf *out)
{
	const uint8_t *bytes = text;

	for (size_t i = 0; i < size;) {
		if (bytes[i] == '\t')
			bh_buf_append(out, &bytes[i++], 1);
		else
			i += escape_character(bytes + i, size - i, out);
	}
}

char *diff_quote(const char *name)
{
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };

	for (size_t i = 0, size = strlen(name); i < size;) {
		if (name[i] == '\\')
			bh_buf_append(&out, "\\", 1);
		i += escape_character((const uint8_t *)name + i, size - i, &out);
	}
	return bh_strdup(bh_buf_text(&out));
}
