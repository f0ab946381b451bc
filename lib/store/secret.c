/* The data folder's secret. */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "store/store.h"

#define SECRET_FILE "secret"

/* One that a crash has cut short is made again, as nothing has used it. */
int store_secret(const struct store *store, uint8_t out[static STORE_SECRET_SIZE],
		 struct bh_err *err)
{
	bh_auto(bh_closep) int fd =
		openat(store->fd, SECRET_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	struct stat found;

	if (fd < 0 || fstat(fd, &found) < 0)
		return bh_fail(err, errno, "open %s/" SECRET_FILE, store->path);
	if (found.st_uid != geteuid() || (found.st_mode & 077))
		return bh_refuse(err, EPERM, "others can read %s/" SECRET_FILE ": remove it",
				 store->path);
	TEMP_FAILURE_RETRY(flock(fd, LOCK_EX));
	if (pread(fd, out, STORE_SECRET_SIZE, 0) == STORE_SECRET_SIZE)
		return 0;
	if (getrandom(out, STORE_SECRET_SIZE, 0) != STORE_SECRET_SIZE ||
	    pwrite(fd, out, STORE_SECRET_SIZE, 0) != STORE_SECRET_SIZE || fsync(fd) < 0)
		return bh_fail(err, errno, "write %s/" SECRET_FILE, store->path);
	return 0;
}
