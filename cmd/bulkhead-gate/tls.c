#include "tls.h"

#include "base/buffer.h"

#define CLIENT_HELLO 1
#define EXTENSION_SERVER_NAME 0
#define EXTENSION_ALPN 16
#define RECORD_FIRST 20
#define RECORD_ALERT 21
#define RECORD_LAST 24
#define ALERT_WARNING 1
#define MAJOR_VERSION 3
#define NAME_TYPE_HOST 0
#define VERSION_SIZE 2
#define RANDOM_SIZE 32

/*
 * Returns the next size bytes as a reader of their own, which has overrun if they are not all
 * there.
 */
static struct bh_reader read_part(struct bh_reader *r, size_t size)
{
	const uint8_t *part = bh_read_view(r, size);

	return (struct bh_reader){ part, r->overrun ? 0 : size, r->overrun };
}

/*
 * Reads the server's name, of which there must be one: with two, a server might not choose the one
 * that was checked.
 */
static bool read_server_name(struct bh_reader *extension, char name[static BH_HOSTNAME_SIZE])
{
	struct bh_reader list = read_part(extension, bh_read_be16(extension));
	uint8_t type = bh_read_u8(&list);
	struct bh_reader host = read_part(&list, bh_read_be16(&list));

	return !host.overrun && !list.left && !extension->left && type == NAME_TYPE_HOST &&
	       !name[0] && bh_hostname_parse(host.next, host.left, name);
}

static bool is_protocol(const struct bh_reader *protocol, const char *alpn)
{
	return protocol->left == strlen(alpn + 1) &&
	       memcmp(protocol->next, alpn + 1, protocol->left) == 0;
}

static void read_protocols(struct bh_reader *extension, struct tls_hello *out)
{
	struct bh_reader list = read_part(extension, bh_read_be16(extension));

	while (list.left && !list.overrun) {
		struct bh_reader protocol = read_part(&list, bh_read_u8(&list));

		out->offers_http_1 |= is_protocol(&protocol, TLS_ALPN_HTTP_1);
		out->offers_http_2 |= is_protocol(&protocol, TLS_ALPN_HTTP_2);
	}
}

static int parse_hello(struct bh_reader *hello, struct tls_hello *out)
{
	struct bh_reader extensions;

	read_part(hello, VERSION_SIZE + RANDOM_SIZE);
	read_part(hello, bh_read_u8(hello));   /* session */
	read_part(hello, bh_read_be16(hello)); /* cipher suites */
	read_part(hello, bh_read_u8(hello));   /* compression methods */
	extensions = read_part(hello, hello->left ? bh_read_be16(hello) : 0);
	while (extensions.left && !extensions.overrun) {
		uint16_t type = bh_read_be16(&extensions);
		struct bh_reader extension = read_part(&extensions, bh_read_be16(&extensions));

		if (type == EXTENSION_SERVER_NAME && !read_server_name(&extension, out->name))
			return -EBADMSG;
		if (type == EXTENSION_ALPN)
			read_protocols(&extension, out);
	}
	return extensions.overrun || hello->left ? -EBADMSG : 0;
}

/*
 * MySQL and MongoDB begin with a size, whose low byte may be that of a record's type. Some servers
 * ignore the version of the first record, but only of a hello or of a warning before it.
 */
int tls_begins(const void *data, size_t size)
{
	struct bh_reader r = { data, size };
	uint8_t type = bh_read_u8(&r), major = bh_read_u8(&r), content;

	if (type < RECORD_FIRST || type > RECORD_LAST)
		return 0;
	if (r.overrun)
		return -EAGAIN;
	if (major == MAJOR_VERSION || (type != TLS_RECORD_HANDSHAKE && type != RECORD_ALERT))
		return major == MAJOR_VERSION;
	read_part(&r, 1 + sizeof(uint16_t));
	content = bh_read_u8(&r);
	if (r.overrun)
		return -EAGAIN;
	/* The last case is a record that follows an empty one. */
	return content == (type == RECORD_ALERT ? ALERT_WARNING : CLIENT_HELLO) ||
	       content == TLS_RECORD_HANDSHAKE || content == RECORD_ALERT;
}

int tls_hello_parse(const void *data, size_t size, struct tls_hello *out)
{
	bh_auto(bh_buf_free) struct bh_buf handshake = { 0 };
	struct bh_reader records = { data, bh_min(size, TLS_HELLO_SIZE_MAX) };

	*out = (struct tls_hello){ 0 };
	/* A hello may be cut into any number of records. */
	while (records.left) {
		struct bh_reader record, message, hello;
		uint32_t header;

		if (bh_read_u8(&records) != TLS_RECORD_HANDSHAKE)
			return -EBADMSG;
		read_part(&records, VERSION_SIZE);
		record = read_part(&records, bh_read_be16(&records));
		if (record.overrun)
			break;
		bh_buf_append(&handshake, record.next, record.left);
		message = (struct bh_reader){ handshake.data, handshake.size };
		header = bh_read_be32(&message);
		hello = read_part(&message, header & 0xffffff);
		if (!hello.overrun)
			return header >> 24 == CLIENT_HELLO ? parse_hello(&hello, out) : -EBADMSG;
	}
	return size < TLS_HELLO_SIZE_MAX ? -EAGAIN : -EBADMSG;
}
