#include "claims.h"

#include <fcntl.h>
#include <stdio.h>

#include "keys.h"

#define CLAIMS_FILE "claims"
#define PLACE_DIGITS 15 /* of a digest, so that they fit an off_t */

static int folder_fd = -1, claims_fd = -1;

static int open_file(struct bh_err *err)
{
	int fd = openat(folder_fd, CLAIMS_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	return fd < 0 ? bh_fail(err, errno, "open the data folder's file of locks") : fd;
}

int claims_open(int fd, struct bh_err *err)
{
	folder_fd = fd;
	claims_fd = open_file(err);
	return bh_min(claims_fd, 0);
}

/* A name stands for one byte of the file, which stays empty. Byte 0 is the turn. */
static struct flock lock_for(const char *name, short type)
{
	bh_auto(bh_freep) char *digest = keys_digest(name, strlen(name));

	digest[PLACE_DIGITS] = '\0';
	return (struct flock){ .l_type = type,
			       .l_start = strtoll(digest, NULL, 16) + 1,
			       .l_len = 1 };
}

int claims_add(const char *name, struct bh_err *err)
{
	struct flock lock = lock_for(name, F_RDLCK);

	return fcntl(claims_fd, F_OFD_SETLK, &lock) < 0 ? bh_fail(err, errno, "lock %s", name) : 0;
}

bool claims_has_other(const char *name)
{
	struct flock lock = lock_for(name, F_WRLCK);

	return fcntl(claims_fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

int claims_await_turn(struct bh_err *err)
{
	struct flock lock = { .l_type = F_WRLCK, .l_len = 1 };
	bh_auto(bh_closep) int fd = open_file(err);

	if (fd < 0 || fcntl(fd, F_OFD_SETLK, &lock) == 0)
		return bh_take_fd(&fd);
	fputs("Waiting for another bulkhead, which is preparing the templates.\n", stderr);
	if (TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &lock)) < 0)
		return bh_fail(err, errno, "lock the templates");
	return bh_take_fd(&fd);
}
