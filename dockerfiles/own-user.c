/* Keeps other users away from the bridge. TensorFlow's server listens on every address and asks for no password, and
 * whoever reaches it can run code. So in a process that has this library preloaded, the bridge's port is bound to
 * loopback, and a connection to it is closed unless this user made it. Other sockets are left alone.
 *
 * It is linked against no C library, so it loads under any glibc; these functions come from the process.
 */
long syscall(long number, ...);
void *fopen(const char *path, const char *mode);
char *fgets(char *line, int size, void *file);
int fclose(void *file);
int sscanf(const char *text, const char *format, ...);
int snprintf(char *text, unsigned long size, const char *format, ...);
int strcmp(const char *one, const char *other);

enum { CLOSE = 3, BIND = 49, GETSOCKNAME = 51, GETPEERNAME = 52, GETEUID = 107, ACCEPT4 = 288 };
enum { IPV4 = 2, IPV6 = 10, ESTABLISHED = 1, LOOPBACK = 0x0100007f };

typedef union {
    struct { unsigned short family, port; unsigned host; } v4;
    struct { unsigned short family, port; unsigned flow, host[4], scope; } v6;
    char any[128];
} address;

/* Set by the bridge before its server starts. */
int tfmatrix_bridge_port;

/* own-user.so is this file, compiled by `./run-nox -s stand-in`. A test finds the source's hash in it. */
#ifdef SOURCE_HASH
const char own_user_source[] = SOURCE_HASH;
#endif

static int port_of(const address *at) {
    return at->v4.family == IPV4 || at->v4.family == IPV6 ? __builtin_bswap16(at->v4.port) : -1;
}

static int is_the_bridges(const address *at) { return tfmatrix_bridge_port && port_of(at) == tfmatrix_bridge_port; }

int bind(int socket, const address *at, unsigned size) {
    if (!at || size < sizeof at->v4 || !is_the_bridges(at)) return syscall(BIND, socket, at, size);
    address v4 = {.v4 = {IPV4, at->v4.port, LOOPBACK}}, v6 = {.v6 = {IPV6, at->v4.port, 0, {0, 0, 0xffff0000, LOOPBACK}}};
    return syscall(BIND, socket, at->v4.family == IPV4 ? &v4 : &v6, size);
}

/* The kernel's table has the other end of the connection, with its owner. One that was closed has lost its owner. */
static int owns(const char *table, const char *prefix, unsigned host, int port) {
    char line[256], from[64], to[64], wanted_from[64], wanted_to[64];
    unsigned state, user, found = 0;
    snprintf(wanted_from, sizeof wanted_from, "%s%08X:%04X", prefix, host, port);
    snprintf(wanted_to, sizeof wanted_to, "%s%08X:%04X", prefix, LOOPBACK, tfmatrix_bridge_port);
    void *file = fopen(table, "re");
    while (file && !found && fgets(line, sizeof line, file))
        found = sscanf(line, "%*s %63s %63s %x %*s %*s %*s %u", from, to, &state, &user) == 4 && state == ESTABLISHED &&
                !strcmp(from, wanted_from) && !strcmp(to, wanted_to) && user == (unsigned)syscall(GETEUID);
    if (file) fclose(file);
    return found;
}

static int may_stay(int connection) {
    address here = {0}, there = {0};
    unsigned size = sizeof here, other_size = sizeof there;
    if (syscall(GETSOCKNAME, connection, &here, &size)) return 0;
    if (!is_the_bridges(&here)) return 1;
    if (syscall(GETPEERNAME, connection, &there, &other_size)) return 0;
    unsigned host = there.v4.family == IPV4 ? there.v4.host : there.v6.host[3];
    for (int tries = 0; tries < 3; tries++) /* a table that changes while it is read can skip a line */
        if (owns("/proc/net/tcp6", "0000000000000000FFFF0000", host, port_of(&there)) ||
            owns("/proc/net/tcp", "", host, port_of(&there)))
            return 1;
    return 0;
}

int accept4(int socket, void *from, unsigned *size, int flags) {
    for (;;) {
        int connection = syscall(ACCEPT4, socket, from, size, flags);
        if (connection < 0 || !tfmatrix_bridge_port || may_stay(connection)) return connection;
        syscall(CLOSE, connection);
    }
}

int accept(int socket, void *from, unsigned *size) { return accept4(socket, from, size, 0); }
