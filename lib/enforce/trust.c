#include "enforce/trust.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "mounts/share_check.h"
#include "oci/edit.h"

#define TRUST_SIZE_MAX (8 * BH_MIB)
#define JAVA_VARIABLE "JAVA_TOOL_OPTIONS"

/* They are in /dev, so that the container's root file system needs no mount point for them. */
#define PEM_PATH "/dev/.bulkhead-ca.pem"
#define JAVA_PATH "/dev/.bulkhead-ca.p12"

static const struct {
	const char *name, *path;
} files[TRUST_FILES] = {
	[TRUST_PEM] = { SHARE_TRUST_FILE, PEM_PATH },
	[TRUST_JAVA] = { SHARE_JAVA_TRUST_FILE, JAVA_PATH },
};

const char *trust_path(enum trust_file file)
{
	return files[file].path;
}

static bool begins_certificate(const char *line)
{
	const char *label = strstr(line, "-----BEGIN ");

	return label && strstr(label, "CERTIFICATE-----");
}

/* A PEM file may hold private keys too, which must not reach the guest. */
static void copy_certificates(char *text, struct bh_buf *out)
{
	bool copying = false;

	for (const char *line; (line = strsep(&text, "\n"));) {
		copying = begins_certificate(line) || (copying && !strstr(line, "-----BEGIN "));
		if (copying)
			bh_buf_printf(out, "%s\n", line);
		copying = copying && !strstr(line, "-----END ");
	}
}

static void read_host_roots(struct bh_buf *out)
{
	bh_auto(bh_buf_free) struct bh_buf file = { 0 };
	const char *const places[] = {
		getenv("SSL_CERT_FILE"),
		"/etc/ssl/certs/ca-certificates.crt",
		"/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/ssl/cert.pem",
	};
	struct bh_err err;

	for (size_t i = 0; i < bh_countof(places) && file.size == 0; i++)
		if (places[i] && bh_read_file(AT_FDCWD, places[i], TRUST_SIZE_MAX, &file, &err) < 0)
			bh_buf_free(&file);
	copy_certificates((char *)file.data, out);
}

void trust_read(enum trust_file file, const Gate__Authority *authority, struct bh_buf *out)
{
	if (file == TRUST_JAVA) {
		bh_buf_append(out, authority->java_store.data, authority->java_store.len);
	} else {
		read_host_roots(out);
		bh_buf_printf(out, "%s", authority->pem);
	}
}

int trust_mount(const Gate__Authority *authority, const char *dir, Oci__Spec *spec,
		struct bh_err *err)
{
	for (enum trust_file file = 0; file < TRUST_FILES; file++) {
		bh_auto(bh_freep) char *path = bh_format("%s/%s", dir, files[file].name);
		bh_auto(bh_buf_free) struct bh_buf content = { 0 };

		trust_read(file, authority, &content);
		if (bh_replace_file(AT_FDCWD, path, content.data, content.size, 0644, err) < 0)
			return bh_err_result(err);
		if (chmod(path, 0644) < 0) /* whatever our umask */
			return bh_fail(err, errno, "chmod %s", path);
		oci_add_mount(spec, oci_mount_new("bind", path, files[file].path, "bind,ro"));
	}
	return 0;
}

/* The user's own options stay. They come later, so a trust store among them wins. */
static void set_java_options(Oci__Process *process)
{
	static const char option[] = "-Djavax.net.ssl.trustStore=" JAVA_PATH;
	bh_auto(bh_freep) char *options = NULL;
	const char *own = "";

	for (size_t i = 0; i < process->n_env; i++)
		own = bh_skip_prefix(process->env[i], JAVA_VARIABLE "=") ?: own;
	if (strstr(own, option))
		return;
	options = bh_format("%s%s%s", option, *own ? " " : "", own);
	oci_set_variable(process, JAVA_VARIABLE, options);
}

void trust_set_variables(Oci__Process *process)
{
	static const char *const names[] = {
		"CURL_CA_BUNDLE",      "GIT_SSL_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
		"NODE_EXTRA_CA_CERTS", "PIP_CERT",	 "REQUESTS_CA_BUNDLE",
		"SSL_CERT_FILE",
	};

	for (size_t i = 0; i < bh_countof(names); i++)
		oci_set_variable(process, names[i], PEM_PATH);
	set_java_options(process);
}
