/* The part of /etc that programs need. Whatever is not listed here stays out of sight. */
#include "view/view.h"

/* These say nothing about a user or an account. */
static const char *const harmless[] = {
	/* The system, its libraries and its tables. */
	"alternatives {debian_version,lsb-release,os-release,redhat-release} ld.so.{cache,conf,conf.d}",
	"{ethertypes,gai.conf,netconfig,protocols,rpc,services,shells} magic{,.mime} mime.types",
	/* Trusted roots. */
	"ca-certificates{,.conf} crypto-policies gnutls/config pki/{ca-trust,java,tls/certs}",
	"pki/tls/{cert.pem,openssl.cnf} ssl/{cert.pem,certs,openssl.cnf}",
	/* Language, time, text and terminals. */
	"default/locale locale.{alias,conf,gen} localtime timezone",
	"fonts groff inputrc manpath.config nanorc papersize sgml terminfo vim xml",
	"ghostscript ImageMagick-* texmf",
	/* Compilers and interpreters. */
	"emacs fpc*.cfg gdb gnucobol java{,-*} maven/{logging,m2.conf} mono perl php python3*",
	"R/{Makeconf,Renviron,ldpaths,repositories}",
	/* Graphics, and tools for networks and disks. */
	"X11/rgb.txt glvnd iproute2 libnl-3 mke2fs.conf networks xattr.conf",
	/* The package manager, and what a package's scripts need to add an account. */
	"{adduser,deluser,ucf}.conf default/useradd login.defs",
	"apt/{keyrings,preferences,preferences.d,trusted.gpg,trusted.gpg.d} dpkg",
};

/* Administrators put tokens and the passwords of proxies into these. */
static const char *const screened[] = {
	"bash.bashrc bashrc profile profile.d/*.sh zsh/z*",
	"apt/{apt.conf,apt.conf.d/*,mirrors/*,sources.list,sources.list.d/*}",
	"chromium.d/* R/Rprofile.site",
};

/* What is private in the folders above. */
static const char private[] = "java*/management/*.password {ssl,pki/tls}/certs/*.key";

/* The host's rules may name its directory server, or hold a key. These let root use su and chfn. */
static const char pam_rules[] = "auth required pam_rootok.so\n"
				"account required pam_permit.so\n"
				"session required pam_permit.so\n"
				"password required pam_unix.so\n";

static const char *const locale_variables[] = {
	"LANG",	       "LANGUAGE",    "LC_ALL",	    "LC_COLLATE", "LC_CTYPE",
	"LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME",	  "TZ",
};

void view_add_etc(struct view *view)
{
	for (size_t i = 0; i < bh_countof(harmless); i++)
		view_glob(view, "/etc", harmless[i], view_show);
	for (size_t i = 0; i < bh_countof(screened); i++)
		view_glob(view, "/etc", screened[i], view_show_screened);
	view_glob(view, "/etc", private, view_mask);
	view_write(view, "/etc/pam.d/other", pam_rules);
	view_mask_credentials(view, "/usr");
	view_mask_credentials(view, "/usr/local");
	for (size_t i = 0; i < bh_countof(locale_variables); i++)
		view_pass_variable(view, locale_variables[i]);
}
