/* Finds the programs on the user's PATH, and makes the sandbox's PATH. */
#include <elf.h>
#include <libgen.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "view/view.h"

#define INTERPRETERS_MAX 4 /* of a script, of that script, and so on: the kernel's own limit */
#define FIRST_LINE_MAX 256

/* What a program keeps in a folder of its own: the one that variable names, or one in the home. */
static const struct {
	const char *program, *variable, *in_home, *parts;
	void (*show)(struct view *view, const char *path);
} companions[] = {
	{ "rustup", "RUSTUP_HOME", ".rustup", "settings.toml toolchains update-hashes", view_show },
	{ "uv", "UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", "*-linux-*", view_show },
	{ "asdf", NULL, ".", ".tool-versions", view_show_screened },
	{ "mise", "MISE_CONFIG_DIR", ".config/mise", "config.toml", view_show_screened },
};

/* These name a tool's folder. Each is passed on if something of that folder is there. */
static const char *const folder_variables[] = {
	"ASDF_DATA_DIR", "BUN_INSTALL",	    "CONDA_PREFIX",    "DOTNET_ROOT",
	"GOPATH",	 "GOROOT",	    "HOMEBREW_PREFIX", "JAVA_HOME",
	"MISE_DATA_DIR", "MISE_CONFIG_DIR", "PNPM_HOME",       "PYENV_ROOT",
	"RBENV_ROOT",	 "RUSTUP_HOME",	    "VIRTUAL_ENV",     "UV_PYTHON_INSTALL_DIR",
	"VOLTA_HOME",
};

static const char *const version_variables[] = { "PYENV_VERSION", "RBENV_VERSION",
						 "RUSTUP_TOOLCHAIN" };

/* Whether a file is a program, and not just marked as one. first_line then holds its start. */
static bool is_program(const char *path, char first_line[static FIRST_LINE_MAX])
{
	bh_auto(bh_closep) int fd = -1;
	struct stat found;

	memset(first_line, 0, FIRST_LINE_MAX);
	if (stat(path, &found) < 0 || !S_ISREG(found.st_mode) || !(found.st_mode & 0111))
		return false;
	fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd >= 0 && bh_read_full(fd, first_line, FIRST_LINE_MAX - 1) > 0 &&
	       (bh_skip_prefix(first_line, ELFMAG) || bh_skip_prefix(first_line, "#!"));
}

static void add_program(struct view *view, const char *path, int depth);

/* A virtual environment's python is a symlink, and finds its packages from where that lies. */
static void add_interpreter(struct view *view, const char *path, int depth)
{
	bh_auto(bh_freep) char *copy = bh_strdup(path);
	bh_auto(bh_freep) char *folder = view_resolve(view, dirname(copy));
	bh_auto(bh_freep) char *marker = bh_format("%s/../pyvenv.cfg", folder ?: "");

	if (!folder || view_is_system(folder) || depth > INTERPRETERS_MAX)
		return;
	if (!view_contains(view, folder) && access(marker, F_OK) == 0)
		view_show_installation(view, folder);
	add_program(view, path, depth);
}

static void add_program(struct view *view, const char *path, int depth)
{
	bh_auto(bh_freep) char *real = view_resolve(view, path);
	char first_line[FIRST_LINE_MAX], *interpreter;
	bh_auto(bh_freep) char *python = NULL;

	if (!real || !is_program(real, first_line))
		return;
	view_add_symlinks(view, path);
	view_show_program(view, real);
	if (first_line[0] != '#')
		return;
	interpreter = first_line + 2 + strspn(first_line + 2, " \t");
	/* Where the path of its python is too long for "#!", pip has sh start it. */
	if (strstr(interpreter, "\n'''exec' "))
		interpreter = python = bh_format("%s/python", dirname(real));
	else
		interpreter[strcspn(interpreter, " \t\n")] = '\0';
	add_interpreter(view, interpreter, depth + 1);
}

/* Tells cheaply whether an entry of a folder such as /usr/bin may lead out of /usr. */
static bool may_leave_system(DIR *dir, const struct dirent *entry)
{
	char target[PATH_MAX] = "";

	if (entry->d_type == DT_REG ||
	    readlinkat(dirfd(dir), entry->d_name, target, sizeof(target) - 1) < 0)
		return false;
	if (target[0] != '/')
		return strstr(target, "../../");
	return !view_is_system(target) && !bh_path_within(target, "/etc/alternatives");
}

static void add_programs(struct view *view, const char *folder, bool system)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, folder);

	for (struct dirent *entry; dir && (entry = bh_next_entry(dir));) {
		bh_auto(bh_freep) char *path = NULL;

		if (entry->d_name[0] == '.' || (system && !may_leave_system(dir, entry)))
			continue;
		path = bh_format("%s/%s", folder, entry->d_name);
		add_program(view, path, 0);
	}
}

static void add_companions(struct view *view, const char *folder)
{
	for (size_t i = 0; i < bh_countof(companions); i++) {
		bh_auto(bh_freep) char *program = bh_format("%s/%s", folder, companions[i].program);
		bh_auto(bh_freep) char *usual =
			bh_format("%s/%s", view->home, companions[i].in_home);
		const char *chosen = companions[i].variable ? getenv(companions[i].variable) : NULL;

		if (access(program, X_OK) == 0)
			view_glob(view, chosen ?: usual, companions[i].parts, companions[i].show);
	}
}

/* WSL puts Windows's folders on the PATH. They are slow to read, and nothing in them could run. */
static bool is_of_windows(const char *folder)
{
	struct statfs found;

	return statfs(folder, &found) == 0 && found.f_type == V9FS_MAGIC &&
	       bh_path_within(folder, "/mnt");
}

static bool path_has(const char *path, const char *folder)
{
	bh_auto(bh_freep) char *all = bh_format(":%s:", path);
	bh_auto(bh_freep) char *one = bh_format(":%s:", folder);

	return strstr(all, one);
}

/* Appends to a PATH those of the folders that it lacks. */
static void extend_path(struct bh_buf *path, const char *folders)
{
	bh_auto(bh_freep) char *copy = bh_strdup(folders);

	for (char *rest = copy, *folder; (folder = strsep(&rest, ":"));)
		if (!path_has(bh_buf_text(path), folder))
			bh_buf_printf(path, "%s%s", path->size ? ":" : "", folder);
}

/* Returns the folder that stands for an entry of our PATH in the sandbox's, or NULL. */
static char *path_folder(const struct view *view, const char *entry)
{
	bh_auto(bh_freep) char *real = view_resolve(view, entry);
	struct stat found;

	if (!real)
		return entry[0] == '/' && view_is_tainted(view, entry) ? bh_strdup(entry) : NULL;
	if (stat(real, &found) < 0 || !S_ISDIR(found.st_mode) || is_of_windows(real) ||
	    strchr(real, ':'))
		return NULL;
	return bh_take(&real);
}

/* The first prefix on the PATH with packages of npm's is where the user installs them. */
static bool choose_npm_prefix(struct view *view, const char *folder)
{
	bh_auto(bh_freep) char *copy = bh_strdup(folder);
	const char *prefix = dirname(copy);
	bh_auto(bh_freep) char *packages = bh_format("%s/lib/node_modules", prefix);
	struct stat found;

	if (view_is_system(folder) || !bh_streq(strrchr(folder, '/'), "/bin") ||
	    !view_contains(view, packages) || stat(packages, &found) < 0 ||
	    found.st_uid != view->uid)
		return false;
	view_set_variable(view, "npm_config_prefix", prefix);
	return true;
}

/* A private folder's public programs are shown one by one, unless a folder above it is shown. */
static bool is_left_out(const struct view *view, const char *folder)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, folder);
	struct stat found;

	if (stat(folder, &found) < 0 || bh_is_public(found.st_mode))
		return false;
	for (struct dirent *entry; dir && (entry = bh_next_entry(dir));)
		if (fstatat(dirfd(dir), entry->d_name, &found, 0) == 0 && S_ISREG(found.st_mode) &&
		    (found.st_mode & 0111) &&
		    (!bh_is_public(found.st_mode) || view_contains(view, folder)))
			return true;
	return false;
}

static void add_folders(struct view *view, const char *base_path, struct bh_buf *path)
{
	bh_auto(bh_freep) char *ours = bh_strdup(getenv("PATH") ?: "");
	bh_auto(bh_buf_free) struct bh_buf seen = { 0 };
	bool has_npm_prefix = false;

	for (char *rest = ours, *entry; (entry = strsep(&rest, ":"));) {
		bh_auto(bh_freep) char *folder = path_folder(view, entry);

		if (!folder || path_has(bh_buf_text(&seen), folder))
			continue;
		extend_path(&seen, folder);
		/* The system's folders keep their own order, in which our sudo comes first. */
		extend_path(path, view_is_system(folder) && path_has(base_path, folder) ? base_path
											: folder);
		if (view_is_tainted(view, folder))
			continue;
		view_add_symlinks(view, entry);
		view_show_installation(view, folder);
		add_programs(view, folder, view_is_system(folder));
		add_companions(view, folder);
		if (is_left_out(view, folder))
			bh_strings_add(&view->private_folders, &view->private_count, folder);
		has_npm_prefix = has_npm_prefix || choose_npm_prefix(view, folder);
	}
	extend_path(path, base_path);
}

static void pass_folder_variable(struct view *view, const char *name)
{
	const char *value = getenv(name);
	bh_auto(bh_freep) char *real = view_resolve(view, value);
	bool there = real ? view_contains(view, real) : value && view_is_tainted(view, value);

	for (size_t i = 0; real && i < view->entry_count; i++)
		there |= view->entries[i].kind == VIEW_SHOWN &&
			 bh_path_within(view->entries[i].path, real);
	if (there)
		view_set_variable(view, name, real ?: value);
}

/* A login shell's /etc/profile forgets the PATH, and coding agents start such shells. */
static void keep_path_at_login(struct view *view, const char *path)
{
	bh_auto(bh_buf_free) struct bh_buf script = { 0 };

	bh_buf_printf(&script, "export PATH='");
	for (const char *c = path; *c; c++)
		bh_buf_printf(&script, *c == '\'' ? "'\\'%c" : "%c", *c);
	bh_buf_printf(&script, "'\n");
	view_write(view, "/etc/profile.d/00-bulkhead-path.sh", bh_buf_text(&script));
}

void view_add_tools(struct view *view, const char *base_path)
{
	bh_auto(bh_buf_free) struct bh_buf path = { 0 };

	add_folders(view, base_path, &path);
	add_programs(view, "/etc/alternatives", true);
	for (size_t i = 0; i < bh_countof(folder_variables); i++)
		pass_folder_variable(view, folder_variables[i]);
	for (size_t i = 0; i < bh_countof(version_variables); i++)
		view_pass_variable(view, version_variables[i]);
	view_set_variable(view, "PATH", bh_buf_text(&path));
	keep_path_at_login(view, bh_buf_text(&path));
}
