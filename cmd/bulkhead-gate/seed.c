#include "seed.h"

#include <fcntl.h>
#include <openssl/hmac.h>
#include <sys/wait.h>

#include "base/buffer.h"
#include "base/fd.h"

/* Sets this apart from any other use of the secret. Stored snapshots depend on it. */
#define LABEL "bulkhead gate authority"

static bool write_seed(int secret_fd, const ProtobufCBinaryData *salt, int seed_fd)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	uint8_t secret[GATE_SECRET_SIZE], seed[GATE_SECRET_SIZE];

	bh_buf_append(&text, LABEL, strlen(LABEL));
	bh_buf_append(&text, salt->data, salt->len);
	return bh_receive(secret_fd, secret, sizeof(secret), NULL, 0) == sizeof(secret) &&
	       HMAC(EVP_sha256(), secret, sizeof(secret), text.data, text.size, seed, NULL) &&
	       bh_write_all(seed_fd, seed, sizeof(seed)) == 0;
}

int seed_derive(int fd, const ProtobufCBinaryData *salt, uint8_t out[static GATE_SECRET_SIZE],
		struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds ends = { 0 };
	pid_t child;
	int status;

	if (pipe2(ends.fd, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "make a pipe");
	ends.count = 2;
	child = fork();
	if (child == 0)
		_exit(!write_seed(fd, salt, ends.fd[1]));
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return bh_fail(err, errno, "start a process");
	if (status != 0 || bh_read_full(ends.fd[0], out, GATE_SECRET_SIZE) != GATE_SECRET_SIZE)
		return bh_refuse(err, EPROTO, "the key of the sandbox's authority cannot be made");
	return 0;
}
