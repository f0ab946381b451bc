#include "unit.h"

#include <stdio.h>

#include "agent/container/user.h"
#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"

static struct bh_err err;

/* Returns "UID:GID" and the other groups, or the error. */
static const char *look_up(const char *etc_path, const char *text)
{
	bh_auto(bh_message_freep) Oci__User *user = bh_message_new(&oci__user__descriptor);
	static char out[64];
	int size;

	if (user_look_up(etc_path, text, user, &err) < 0)
		return err.text;
	size = sprintf(out, "%u:%u", user->uid, user->gid);
	for (size_t i = 0; i < user->n_additional_gids; i++)
		size += sprintf(out + size, " %u", user->additional_gids[i]);
	return out;
}

static void write_table(const char *etc_path, const char *name, const char *text)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", etc_path, name);

	assert_int_equal(bh_replace_file(AT_FDCWD, path, text, strlen(text), 0644, &err), 0);
}

static void users_and_groups_are_found_by_name_or_number(void **unused)
{
	bh_auto(bh_freep) char *etc = bh_format("%s/etc.XXXXXX", getenv("TMPDIR") ?: "/tmp");

	assert_non_null(mkdtemp(etc));
	assert_string_equal(look_up(etc, "root"), "0:0 0");
	write_table(etc, "passwd", "broken\napp:x:1000:100::/home/app:/bin/sh");
	write_table(etc, "group", "users:x:100:app\nstaff:x:50:other,app\nsudo:x:27:other\n");
	assert_string_equal(look_up(etc, "app"), "1000:100 100 50");
	assert_string_equal(look_up(etc, "1000"), "1000:100 100 50");
	assert_string_equal(look_up(etc, "app:sudo"), "1000:27 27");
	assert_string_equal(look_up(etc, "7:8"), "7:8 8");
	assert_string_equal(look_up(etc, "7"), "7:0 0");
	assert_contains(look_up(etc, "absent"), "no user \"absent\"");
	assert_contains(look_up(etc, "4294967296"), "no user");
	assert_contains(look_up(etc, "app:absent"), "no group \"absent\"");
	bh_remove_tree(AT_FDCWD, etc, &err);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(users_and_groups_are_found_by_name_or_number),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
