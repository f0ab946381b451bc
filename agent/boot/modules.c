#include "agent/boot/modules.h"

#include <fnmatch.h>
#include <linux/module.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "agent/agent.h"
#include "agent/share/mount.h"
#include "base/alloc.h"
#include "base/file.h"

#define BOOT_DIR "/modules"
#define INDEX_MAX_SIZE (16 * BH_MIB)

static int load_file(int dir_fd, const char *path, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
	int flags = strstr(path, ".ko.") ? MODULE_INIT_COMPRESSED_FILE : 0;
	const char *options =
		strstr(path, "/dummy.ko") ? "numdummies=0" : ""; /* as distributions set it */

	if (fd < 0 || (syscall(SYS_finit_module, fd, options, flags) < 0 && errno != EEXIST))
		return bh_fail(err, errno, "load module %s", path);
	return 0;
}

int modules_boot(struct bh_err *err)
{
	bh_auto(bh_closep) int dir_fd = open(BOOT_DIR, O_PATH | O_CLOEXEC);
	bh_auto(bh_buf_free) struct bh_buf order = { 0 };
	char *rest, *name;

	if (symlink("/init", MODULES_HELPER) < 0)
		return bh_fail(err, errno, "create %s", MODULES_HELPER);
	if (bh_read_file(AT_FDCWD, MODULES_ORDER, INDEX_MAX_SIZE, &order, err) < 0)
		return bh_err_result(err);
	for (rest = (char *)order.data; (name = strsep(&rest, "\n"));)
		if (*name && load_file(dir_fd, name, err) < 0 && err->code != ENODEV)
			return bh_err_result(err);
	return bh_remove_tree(AT_FDCWD, BOOT_DIR, err); /* they take up RAM */
}

/* Whether a path, as in "kernel/net/llc-2.ko.xz", is the module with a name, as in "llc_2". */
static bool is_module(const char *path, size_t length, const char *name)
{
	const char *slash = memrchr(path, '/', length), *file = slash ? slash + 1 : path;

	for (; *name; name++, file++)
		if (*name != *file && !(strchr("-_", *name) && (*file == '-' || *file == '_')))
			return false;
	return bh_skip_prefix(file, ".ko");
}

/*
 * Loads the modules on a line of modules.dep: "MODULE: NEEDED...". Each needs only those to its
 * right.
 */
static int load_line(int dir_fd, const char *line, module_load_fn *load, struct bh_err *err)
{
	bh_auto(bh_freep) char *paths = bh_format("%.*s", (int)strcspn(line, "\n"), line);
	char *space;

	while ((space = strrchr(paths, ' '))) {
		*space = '\0';
		if (space[1] && load(dir_fd, space + 1, err) < 0)
			return bh_err_result(err);
	}
	paths[strcspn(paths, ":")] = '\0';
	return load(dir_fd, paths, err);
}

/* Returns the line of modules.dep for a name, or NULL. */
static const char *find_line(const char *dependencies, const char *name)
{
	for (const char *line = dependencies; *line; line = strchrnul(line, '\n')) {
		line += *line == '\n';
		if (is_module(line, strcspn(line, ":\n"), name))
			return line;
	}
	return NULL;
}

/* Loads every module that has this alias. A line of modules.alias reads "alias PATTERN MODULE". */
static int load_aliases(int dir_fd, const char *dependencies, const char *name,
			module_load_fn *load, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf aliases = { 0 };
	bool loaded = false;
	char *rest, *line;

	if (bh_read_file(dir_fd, "modules.alias", INDEX_MAX_SIZE, &aliases, err) < 0)
		return bh_err_result(err);
	bh_err_set(err, ENOENT, false, "the guest has no module %s", name);
	for (rest = (char *)aliases.data; (line = strsep(&rest, "\n"));) {
		const char *keyword = strsep(&line, " "), *pattern = strsep(&line, " "), *found;

		if (!line || !bh_streq(keyword, "alias") || fnmatch(pattern, name, 0) != 0)
			continue;
		found = find_line(dependencies, line);
		if (found && load_line(dir_fd, found, load, err) == 0)
			loaded = true;
	}
	return loaded ? 0 : bh_err_result(err);
}

int modules_resolve(int dir_fd, const char *name, module_load_fn *load, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf dependencies = { 0 };
	const char *line;

	if (bh_read_file(dir_fd, "modules.dep", INDEX_MAX_SIZE, &dependencies, err) < 0)
		return bh_err_result(err);
	line = find_line(bh_buf_text(&dependencies), name);
	if (line)
		return load_line(dir_fd, line, load, err);
	return load_aliases(dir_fd, bh_buf_text(&dependencies), name, load, err);
}

/* Loads a module unless it is live already. The kernel would unpack it first, which is slow. */
static int load_if_absent(int dir_fd, const char *path, struct bh_err *err)
{
	const char *file = basename(path);
	bh_auto(bh_freep) char *state =
		bh_format("/sys/module/%.*s/initstate", (int)strcspn(file, "."), file);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err ignored;

	for (char *dash = state; (dash = strchr(dash, '-'));)
		*dash = '_';
	if (bh_read_file(AT_FDCWD, state, BH_KIB, &text, &ignored) == 0 &&
	    bh_streq(bh_buf_text(&text), "live\n"))
		return 0;
	return load_file(dir_fd, path, err);
}

int agent_load_module(const char *name, struct bh_err *err)
{
	/*
	 * A snapshot brings the first. The last has them if the image has gained another kernel
	 * since this guest started.
	 */
	static const char *const folders[] = { "kept-modules", "extras/modules",
					       "extras/earlier-modules" };
	bh_auto(bh_closep) int share_fd = share_borrow(err);
	struct utsname kernel;

	if (share_fd < 0)
		return share_fd;
	uname(&kernel);
	for (size_t i = 0; i < bh_countof(folders); i++) {
		bh_auto(bh_freep) char *path =
			bh_format(AGENT_SHARE "/%s/%s", folders[i], kernel.release);
		bh_auto(bh_closep) int dir_fd = open(path, O_PATH | O_CLOEXEC);

		if (faccessat(dir_fd, "modules.dep", F_OK, 0) == 0)
			return modules_resolve(dir_fd, name, load_if_absent, err);
	}
	return bh_refuse(err, ENOENT, "the guest image has no modules for Linux %s",
			 kernel.release);
}
