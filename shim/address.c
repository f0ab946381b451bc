#include "address.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/process.h"

#define SCHEME "unix://"
#define FOLDER_NAME "bulkhead-shim"
#define NAME_LENGTH 32

struct folders {
	char **paths;
	size_t count;
};

static void folders_free(struct folders *folders)
{
	for (size_t i = 0; i < folders->count; i++)
		free(folders->paths[i]);
	free(folders->paths);
}

/* The host's root ignores XDG_RUNTIME_DIR, which sudo may have left naming a user's folder. */
static struct folders list_folders(const struct invocation *invocation)
{
	const char *runtime_dir = getenv("XDG_RUNTIME_DIR") ?: "";
	bh_auto(bh_freep) char *own = bh_format("%s/" FOLDER_NAME, runtime_dir);
	struct folders folders = { 0 };

	if (invocation->socket_dir[0] == '/')
		bh_strings_add(&folders.paths, &folders.count, invocation->socket_dir);
	bh_strings_add(&folders.paths, &folders.count, "/run/" FOLDER_NAME);
	if (runtime_dir[0] == '/' && (geteuid() != 0 || bh_in_user_namespace()))
		bh_strings_add(&folders.paths, &folders.count, own);
	return folders;
}

/* FNV-1a of 128 bits. The names are the caller's own, and too long for a socket's path. */
char *address_of(const struct invocation *invocation, const char *folder, const char *sandbox_id)
{
	const char *names[] = { invocation->caller_address, invocation->name_space, sandbox_id };
	const __uint128_t prime = (__uint128_t)1 << 88 | 0x13b;
	__uint128_t hash = (__uint128_t)0x6c62272e07bb0142 << 64 | 0x62b821756295c58d;

	for (size_t i = 0; i < bh_countof(names); i++)
		for (size_t at = 0, size = strlen(names[i]) + 1; at < size; at++)
			hash = (hash ^ (uint8_t)names[i][at]) * prime;
	return bh_format(SCHEME "%s/%016" PRIx64 "%016" PRIx64, folder, (uint64_t)(hash >> 64),
			 (uint64_t)hash);
}

const char *address_path(const char *address)
{
	return bh_skip_prefix(address, SCHEME) ?: address;
}

static int open_socket(const char *address, struct sockaddr_un *name, struct bh_err *err)
{
	const char *path = address_path(address);
	int fd;

	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (strlen(path) >= sizeof(name->sun_path))
		return bh_fail(err, ENAMETOOLONG, "%s", address);
	memcpy(name->sun_path, path, strlen(path));
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	return fd < 0 ? bh_fail(err, errno, "make a socket") : fd;
}

int address_connect(const char *address, struct bh_err *err)
{
	struct sockaddr_un name;
	bh_auto(bh_closep) int fd = open_socket(address, &name, err);

	if (fd < 0)
		return fd;
	if (connect(fd, (struct sockaddr *)&name, sizeof(name)) < 0)
		return bh_fail(err, errno, "connect to %s", address);
	return bh_take_fd(&fd);
}

char *address_find(const struct invocation *invocation, const char *sandbox_id)
{
	bh_auto(folders_free) struct folders folders = list_folders(invocation);
	struct bh_err ignored;

	for (size_t i = 0; i < folders.count; i++) {
		bh_auto(bh_freep) char *address =
			address_of(invocation, folders.paths[i], sandbox_id);
		bh_auto(bh_closep) int fd = address_connect(address, &ignored);

		if (fd >= 0)
			return bh_take(&address);
	}
	return NULL;
}

static int listen_in(const char *folder, const char *address, struct bh_err *err)
{
	struct sockaddr_un name;
	bh_auto(bh_closep) int fd = open_socket(address, &name, err);

	if (fd < 0 || bh_make_dirs(folder, 0700, err) < 0)
		return bh_err_result(err);
	address_remove(address); /* a shim that died may have left it */
	/* The socket's file takes this mode, and the caller's folder may be open to others. */
	if (fchmod(fd, 0600) < 0 || bind(fd, (struct sockaddr *)&name, sizeof(name)) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return bh_fail(err, errno, "listen on %s", address);
	return bh_take_fd(&fd);
}

int address_listen(const struct invocation *invocation, char **address, struct bh_err *err)
{
	bh_auto(folders_free) struct folders folders = list_folders(invocation);

	for (size_t i = 0; i < folders.count; i++) {
		bh_auto(bh_freep) char *tried =
			address_of(invocation, folders.paths[i], invocation->id);
		int fd = listen_in(folders.paths[i], tried, err);

		if (fd >= 0) {
			*address = bh_take(&tried);
			return fd;
		}
	}
	if (err->code == EACCES)
		return bh_wrap(err, "without root, set XDG_RUNTIME_DIR to a folder of your own");
	return bh_err_result(err);
}

/* A bundle's address may be another runtime's, whose names are longer. */
void address_remove(const char *address)
{
	const char *name = basename(address);

	if (strlen(name) == NAME_LENGTH && strspn(name, "0123456789abcdef") == NAME_LENGTH)
		unlink(address_path(address));
}

int address_save(const char *bundle, const char *address, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/address", bundle);

	return bh_replace_file(AT_FDCWD, path, address, strlen(address), 0644, err);
}

int address_load(const char *bundle, char **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/address", bundle);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	if (bh_read_file(AT_FDCWD, path, BH_KIB, &text, err) < 0)
		return bh_err_result(err);
	*out = bh_strdup(bh_buf_text(&text));
	return 0;
}
