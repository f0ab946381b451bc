#include "unit.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "tree.h"

#define FILES_MAX 100

static struct bh_err err;

/* "a/" is a folder, "a>b" a symlink, "a=b" a hard link, and "|" starts the next layer. */
static int apply_word(struct tree *tree, char *path)
{
	char *mark = path + strcspn(path, ">="), kind = *mark;
	struct node *node;
	int result;

	if (bh_streq(path, "|"))
		return (int)++tree->layer;
	*mark = '\0';
	result = tree_apply_whiteout(tree, path, &err);
	if (result != 0)
		return result;
	if (kind == '=')
		return tree_add_hard_link(tree, path, mark + 1, &err);
	if (kind == '>')
		return tree_add(tree, path, S_IFLNK, &node, &err)
			       ?: tree_set_target(tree, node, mark + 1, &err);
	return tree_add(tree, path, mark[-1] == '/' ? S_IFDIR : S_IFREG, &node, &err);
}

static void describe(const struct node *folder, struct bh_buf *out)
{
	for (const struct link *link = folder->links; link; link = link->next) {
		bh_buf_printf(out, "%s%s", link == folder->links ? "" : " ", link->name);
		if (!S_ISDIR(link->node->attributes.mode))
			continue;
		bh_buf_printf(out, "(");
		describe(link->node, out);
		bh_buf_printf(out, ")");
	}
}

/* Returns the tree as text such as "a(b c) d", or the error. */
static const char *outcome(const char *layers)
{
	static char text[sizeof(err.text)];
	bh_auto(bh_freep) char *words = bh_strdup(layers);
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	bh_auto(tree_free) struct tree tree;

	tree_init(&tree, FILES_MAX);
	tree.layer = 1;
	for (char *rest = words; rest;)
		if (apply_word(&tree, strsep(&rest, " ")) < 0)
			return err.text;
	describe(tree.root, &out);
	snprintf(text, sizeof(text), "%s", bh_buf_text(&out));
	return text;
}

static void a_later_entry_replaces_all_but_a_folder_by_a_folder(void **unused)
{
	assert_string_equal(outcome("a/x b c/x | a/ b/ c"), "a(x) b() c");
	assert_string_equal(outcome("real/x link>real | link/ link/y"), "real(x) link(y)");
}

static void a_whiteout_hides_only_earlier_layers(void **unused)
{
	assert_string_equal(outcome("a/x b | .wh.a .wh.none"), "b");
	assert_string_equal(outcome("a/x | a/y .wh.a"), "a(y)");
	assert_string_equal(outcome("a/x | .wh.a a/y"), "a(y)");
	assert_string_equal(outcome("a/x | a a/.wh.x"), "a");
	assert_string_equal(outcome("a/x | a/.wh.. a/.wh... a/.wh."), "a(x)");
	assert_string_equal(outcome("a b=a | .wh.a"), "b");
}

static void an_opaque_folder_keeps_only_its_own_layer(void **unused)
{
	assert_string_equal(outcome("a/x a/s/x b | a/y a/s/y a/.wh..wh..opq a/z"), "a(s(y) y z) b");
	assert_string_equal(outcome("a b | c .wh..wh..opq | d .wh..wh..opq"), "d");
}

static void paths_stay_in_the_image(void **unused)
{
	assert_string_equal(outcome("../../a /b ./c/../../d"), "a b c() d");
	assert_string_equal(outcome("s/up>../../.. s/up/a s/top>/etc s/top/b"),
			    "s(up top) a etc(b)");
	assert_string_equal(outcome("usr/lib/x lib>usr/lib | lib/y lib/.wh.x"), "usr(lib(y)) lib");
	assert_contains(outcome("a=/etc/passwd"), "no such file");
	assert_contains(outcome("a/ b=a"), "no file of the image");
	assert_contains(outcome("a>b b>a a/x"), "too many levels");
	assert_contains(outcome("a/.."), "that of a folder");
}

static void implied_folders_count_as_files(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf path = { 0 };

	for (int i = 0; i <= FILES_MAX; i++)
		bh_buf_printf(&path, "a/");
	assert_contains(outcome(bh_buf_text(&path)), "more than 100 files");
}

static void paths_that_go_round_are_given_up(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf layer = { 0 };

	bh_buf_printf(&layer, "l>");
	for (int i = 0; i < 1000; i++)
		bh_buf_printf(&layer, "./");
	bh_buf_printf(&layer, " l/l/l/l/l/l/l/l/x");
	assert_contains(outcome(bh_buf_text(&layer)), "too long to follow");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_later_entry_replaces_all_but_a_folder_by_a_folder),
		cmocka_unit_test(a_whiteout_hides_only_earlier_layers),
		cmocka_unit_test(an_opaque_folder_keeps_only_its_own_layer),
		cmocka_unit_test(paths_stay_in_the_image),
		cmocka_unit_test(implied_folders_count_as_files),
		cmocka_unit_test(paths_that_go_round_are_given_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
