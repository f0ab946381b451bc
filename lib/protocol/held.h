/*
 * The stored form of held changes. The file server writes them, and the trusted side settles them.
 *
 * A change to the name N in the folder D is an entry of D/HELD_STORE, called N with a suffix. The
 * store ignores itself in git, and no guest can see or name it. A store is never put inside a
 * protected folder, where a program might read every file. Such a folder has a HELD_BENEATH entry
 * in its parent's store instead, which serves as its own store.
 *
 * A guest chooses the names and contents of the entries, so they are untrusted.
 */
#pragma once

/* The number is the format's version. Every name that starts with the prefix is reserved. */
#define HELD_PREFIX ".bulkhead-held"
#define HELD_STORE HELD_PREFIX "-1"

/* Each HELD_STORE has this file. A store that has nothing else is removed. */
#define HELD_IGNORE_FILE ".gitignore"
#define HELD_IGNORE_TEXT "# Changes that wait for `bulkhead review`.\n*\n"

/*
 * The new version, which may be a file of any type. It outranks HELD_GONE. A folder's entries have
 * their own names, except for those that are held again, in a store inside it.
 */
#define HELD_NEW ".new"

/*
 * An empty file that records a removal. For a folder it stands for rmdir: each entry that the guest
 * removed from it has a record of its own, and any other entry must stay.
 */
#define HELD_GONE ".gone"

/* A folder that serves as the store of the host's folder N. */
#define HELD_BENEATH ".dir"

/*
 * What the guest made under a name whose file is hidden from it. It must never replace that file.
 * For the length of a run, `do` also puts git's version of a hidden file here.
 */
#define HELD_OWN ".own"

/* While a sandbox may add changes, its supervisor has a read lock on this byte of the tree's top.
 */
#define HELD_LOCK_OFFSET 0x62756c6b

/* A copy that is being made, or that a kill has left behind. It means nothing. */
#define HELD_PARTIAL ".tmp"
