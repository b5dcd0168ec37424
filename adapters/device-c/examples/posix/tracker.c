/* One wake of a sealed tracker, over UDP: TRACKER_KEY=KEY tracker ADDRESS PORT NODE STATE_FILE
 * Generate schemas/examples/tracker.toml for it, and add the hooks of ../mbedtls. */
#define _POSIX_C_SOURCE 200809L
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "pith.h"
#include "pith_mbedtls.h"

static int udp, flash;

/* An empty file is a device with a new key. */
static bool load(void *user, uint8_t *state)
{
    ssize_t len;
    (void)user;
    memset(state, 0, PITH_WAKE_STATE_LEN);
    len = pread(flash, state, PITH_WAKE_STATE_LEN, 0);
    return len == 0 || len == PITH_WAKE_STATE_LEN;
}

/* A disk writes one sector whole or not at all. Raw flash needs two slots, each with a check. */
static bool save(void *user, const uint8_t *state)
{
    (void)user;
    return pwrite(flash, state, PITH_WAKE_STATE_LEN, 0) == PITH_WAKE_STATE_LEN && !fsync(flash);
}

static void send_datagram(void *user, const uint8_t *bytes, size_t len)
{
    (void)user;
    if (send(udp, bytes, len, 0) < 0) perror("send");
}

static size_t await_datagram(void *user, uint8_t *bytes, size_t room, uint32_t timeout_ms)
{
    struct pollfd readable = {.fd = udp, .events = POLLIN};
    ssize_t len = poll(&readable, 1, (int)timeout_ms) > 0 ? recv(udp, bytes, room, 0) : 0;
    (void)user;
    return len > 0 ? (size_t)len : 0;
}

static uint32_t now_ms(void *user)
{
    struct timespec now;
    (void)user;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)now.tv_sec * 1000 + (uint32_t)(now.tv_nsec / 1000000);
}

static void on_command(void *user, const pith_event_t *command)
{
    pith_msg_interval_t interval;
    (void)user;
    if (pith_msg_interval_read(command, &interval) == PITH_OK) {
        printf("waking every %u minutes\n", (unsigned)interval.minutes);
    }
}

static bool read_key(const char *hex, uint8_t *key)
{
    if (!hex || strspn(hex, "0123456789abcdefABCDEF") != 2 * PITH_KEY_LEN) return false;
    for (size_t i = 0; i < PITH_KEY_LEN; i++) sscanf(hex + 2 * i, "%2hhx", &key[i]);
    return true;
}

int main(int argc, char **argv)
{
    static const char *const outcomes[] = {"unanswered", "accepted", "deferred", "refused"};
    static const pith_cipher_t cipher = {pith_mbedtls_encrypt, pith_mbedtls_decrypt, NULL};
    struct sockaddr_in gateway = {.sin_family = AF_INET};
    uint8_t master[PITH_KEY_LEN], transmit[51], receive[51];
    pith_keys_t keys;
    pith_wake_config_t config = {
        .keys = &keys, .cipher = &cipher, .load = load, .save = save,
        .send = send_datagram, .listen = await_datagram, .now_ms = now_ms, .on_command = on_command,
        .transmit = transmit, .transmit_size = sizeof transmit,
        .receive = receive, .receive_size = sizeof receive,
    };
    pith_msg_fix_t fix = {
        .lat = 5252000, .lon = 1340500, .altitude = 34, .speed = 21, .battery = 81, .moving = true,
    };
    pith_message_t reading = {.type = &pith_msg_fix_type, .value = &fix, .qos = PITH_QOS_1};
    pith_wake_report_t report;
    pith_status_t status;

    if (argc != 5 || inet_pton(AF_INET, argv[1], &gateway.sin_addr) != 1 ||
        !read_key(getenv("TRACKER_KEY"), master)) {
        fprintf(stderr, "usage: TRACKER_KEY=$(pith device add 7) tracker 127.0.0.1 7883 7 state\n");
        return 2;
    }
    gateway.sin_port = htons((uint16_t)atoi(argv[2]));
    config.node = (uint16_t)atoi(argv[3]);
    udp = socket(AF_INET, SOCK_DGRAM, 0);
    flash = open(argv[4], O_RDWR | O_CREAT, 0600);
    if (flash < 0 || connect(udp, (struct sockaddr *)&gateway, sizeof gateway) < 0) {
        perror(flash < 0 ? argv[4] : "connect");
        return 1;
    }
    if (!pith_derive_keys(pith_mbedtls_hkdf, master, config.node, &keys)) return 1;
    status = pith_wake_once(&config, &reading, &report);
    if (status != PITH_OK) {
        fprintf(stderr, "the wake failed with status %d\n", (int)status);
        return 1;
    }
    puts(outcomes[report.outcome]);
    return 0;
}
