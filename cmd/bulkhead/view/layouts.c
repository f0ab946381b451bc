/*
 * What a program needs from the folders around it. Tools keep credentials beside their programs,
 * so the parts to show are named, and only a folder that is plainly one release is shown whole.
 */
#include <fnmatch.h>
#include <libgen.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"
#include "view/view.h"

#define PREFIX_PARTS "lib lib32 lib64 libexec include share"

/* A prefix that has the marker also needs the parts. */
static const struct {
	const char *marker, *parts;
} layouts[] = {
	/* pyenv, and rbenv and the others that follow it */
	{ "shims", "completions plugins shims version versions *env.d" },
	/* asdf and mise */
	{ "installs", "installs plugins shims" },
	/* Volta */
	{ "tools/image", "layout.v* tools/{image,shared,user}" },
	/* a virtual environment, as pipx and uv make for each tool */
	{ "pyvenv.cfg", "pyvenv.cfg" },
	/* conda */
	{ "conda-meta", "condabin ssl *-conda-linux-gnu" },
	/* Go */
	{ "pkg/tool", "VERSION api go.env misc pkg src" },
	/* Java */
	{ "lib/jvm.cfg", "conf jmods release" },
	/* Homebrew */
	{ "Cellar", "Cellar Homebrew Library opt etc/{ca-certificates,fonts,openssl*}" },
};

/* What programs need that lie in no bin: those of .NET, pnpm and Zig, for example. */
#define LOOSE_PARTS \
	"lib lib64 node_modules global/[0-9]* .store .tools host/fxr packs sdk sdk-manifests shared/Microsoft.*"

/* What a release that is shown whole has gained since it was unpacked. */
#define RELEASE_PRIVATE                                                              \
	".[!.]* etc var log logs *.{env,key,pem} *{credential,passw,secret,token}* " \
	"{auth,config,settings}.{json,toml,yaml,yml} conf{,ig}/*{credential,passw,secret,token}*"

static bool has(const char *folder, const char *name)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", folder, name);
	struct stat found;

	return lstat(path, &found) == 0;
}

static const char *name_of(const char *path)
{
	return strrchr(path, '/') + 1;
}

static char *parent_of(const char *path)
{
	bh_auto(bh_freep) char *copy = bh_strdup(path);

	return bh_strdup(dirname(copy));
}

static bool is_bin(const char *folder)
{
	const char *name = name_of(folder);

	return bh_streq(name, "bin") || bh_streq(name, "sbin") || bh_streq(name, "shims") ||
	       bh_streq(name, "condabin");
}

/* A part that is a symlink is followed only to where it was moved, under the same name. */
static void show_part(struct view *view, const char *path)
{
	bh_auto(bh_freep) char *real = view_resolve(view, path);

	if (real && bh_streq(name_of(real), name_of(path)))
		view_show(view, path);
	else if (real)
		view_add_symlinks(view, path);
}

/* Shows the store of Nix or Guix, or the node_modules, that a path lies in. False if none. */
static bool show_store(struct view *view, const char *path)
{
	static const char *const stores[] = { "/nix/store/", "/gnu/store/", "/node_modules/" };
	bh_auto(bh_freep) char *inside = bh_format("%s/", path);

	for (size_t i = 0; i < bh_countof(stores); i++) {
		char *found = strstr(inside, stores[i]);

		if (!found)
			continue;
		found[strlen(stores[i]) - 1] = '\0';
		view_show(view, inside);
		return true;
	}
	return false;
}

/* Shows a folder whole if it lies in /opt or has a version in its name. False if not. */
static bool show_release(struct view *view, const char *folder)
{
	if (view_is_mixed(view, folder) || has(folder, ".git") ||
	    (fnmatch("*[0-9].[0-9]*", name_of(folder), 0) != 0 &&
	     (!bh_path_within(folder, "/opt") || bh_path_within(folder, view->home))))
		return false;
	view_show(view, folder);
	view_glob(view, folder, RELEASE_PRIVATE, view_mask);
	view_mask_credentials(view, folder);
	return true;
}

/* Shows a prefix of a kind that we know. False if it is of none. */
static bool show_layout(struct view *view, const char *prefix)
{
	bool known = false;

	for (size_t i = 0; i < bh_countof(layouts) && !view_is_mixed(view, prefix); i++) {
		if (!has(prefix, layouts[i].marker))
			continue;
		view_glob(view, prefix, layouts[i].parts, show_part);
		known = true;
	}
	if (!known)
		return false;
	view_glob(view, prefix, "bin sbin " PREFIX_PARTS, show_part);
	view_glob(view, prefix, ". versions/* versions/*/envs/* installs/*/* tools/image/*/*",
		  view_mask_credentials);
	return true;
}

/* Shows what the programs of a bin need from its prefix. True if that included the bin. */
static bool show_prefix(struct view *view, const char *bin)
{
	bh_auto(bh_freep) char *local = bh_format("%s/.local", view->home);
	bh_auto(bh_freep) char *prefix = parent_of(bin);

	if (show_layout(view, prefix) || show_release(view, prefix))
		return true;
	if (bh_streq(prefix, local))
		view_glob(view, prefix, "include lib lib64 libexec", show_part);
	else if (!view_is_mixed(view, prefix))
		view_glob(view, prefix, PREFIX_PARTS, show_part);
	view_mask_credentials(view, prefix);
	return false;
}

/* People keep notes and keys among their own scripts. */
static void mask_unless_executable(struct view *view, const char *path)
{
	struct stat found;

	if (lstat(path, &found) == 0 && !(S_ISREG(found.st_mode) && (found.st_mode & 0111)))
		view_mask(view, path);
}

void view_show_installation(struct view *view, const char *folder)
{
	if (view_is_system(folder) || show_store(view, folder))
		return;
	if (!is_bin(folder)) {
		if (!show_release(view, folder) && !view_is_mixed(view, folder))
			view_glob(view, folder, LOOSE_PARTS, show_part);
	} else if (!show_prefix(view, folder)) {
		view_show(view, folder);
		view_glob(view, folder, "*", mask_unless_executable);
		view_glob(view, folder, ".[!.]*", view_mask);
	}
}

void view_show_program(struct view *view, const char *path)
{
	bh_auto(bh_freep) char *folder = parent_of(path);

	if (view_contains(view, path) || show_store(view, folder))
		return;
	if (is_bin(folder))
		show_prefix(view, folder);
	else
		show_release(view, folder);
	view_show(view, path);
}
