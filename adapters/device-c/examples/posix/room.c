/* A room's sensor and thermostat, over UDP: room ADDRESS PORT */
#define _POSIX_C_SOURCE 200809L
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "pith.h"

static int udp;

static uint32_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)now.tv_sec * 1000 + (uint32_t)(now.tv_nsec / 1000000);
}

static void send_datagram(void *user, const uint8_t *bytes, size_t len)
{
    (void)user;
    if (send(udp, bytes, len, 0) < 0) perror("send");
}

static void on_event(void *user, const pith_event_t *event)
{
    pith_msg_thermostat_t command;
    (void)user;
    if (event->kind == PITH_EVENT_SUBSCRIBED) fprintf(stderr, "subscribed\n");
    if (event->kind == PITH_EVENT_PUBLISHED && event->code >= 0x80) {
        fprintf(stderr, "refused with 0x%02x\n", event->code);
    }
    if (pith_msg_thermostat_read(event, &command) == PITH_OK && command.has_target &&
        command.mode == PITH_MSG_THERMOSTAT_MODE_HEAT) {
        fprintf(stderr, "heating to %.1f\n", command.target * PITH_MSG_THERMOSTAT_TARGET_SCALE);
    }
}

static uint8_t outbox[512], transmit[256];
static const pith_config_t config = {
    .node = 7, .link = &pith_datagrams, .send = send_datagram, .on_event = on_event,
    .outbox = outbox, .outbox_size = sizeof outbox,
    .transmit = transmit, .transmit_size = sizeof transmit,
};
static const pith_login_t login = {.keep_alive_s = 30};
static const pith_subscription_t commands = {PITH_MSG_THERMOSTAT_TOPIC("7"), PITH_QOS_1};

int main(int argc, char **argv)
{
    struct sockaddr_in gateway = {.sin_family = AF_INET};
    pith_device_t device;
    pith_session_t session;
    pith_inbox_t inbox;
    pith_record_t records[16];
    pith_sampler_t sampler;

    if (argc != 3 || inet_pton(AF_INET, argv[1], &gateway.sin_addr) != 1) {
        fprintf(stderr, "usage: room 127.0.0.1 7883\n");
        return 2;
    }
    gateway.sin_port = htons((uint16_t)atoi(argv[2]));
    udp = socket(AF_INET, SOCK_DGRAM, 0);
    if (connect(udp, (struct sockaddr *)&gateway, sizeof gateway) < 0) {
        perror("connect");
        return 1;
    }
    if (pith_init(&device, &config, (uint16_t)(now_ms() ^ (uint32_t)getpid())) != PITH_OK ||
        pith_connect(&device, &session, &login) != PITH_OK ||
        pith_listen(&device, &inbox, &commands, 1, records, 16) != PITH_OK) {
        return 1;
    }
    pith_sampler_start(&sampler, now_ms(), 1000);

    for (;;) {
        struct pollfd readable = {.fd = udp, .events = POLLIN};
        uint8_t datagram[1500];
        uint32_t wait;
        ssize_t len;
        if (pith_sampler_due(&sampler, now_ms())) {
            pith_msg_room_climate_t reading = {
                .time = (uint64_t)time(NULL), .temperature = 2150, .humidity = 4000,
                .light = 3200, .co2 = 6500, .occupied = true,
            };
            if (pith_msg_room_climate_publish(&device, &reading, PITH_QOS_1, NULL) != PITH_OK) {
                fprintf(stderr, "a reading was skipped\n");
            }
        }
        wait = pith_poll(&device, now_ms());
        if (poll(&readable, 1, (int)pith_sampler_wait(&sampler, now_ms(), wait)) <= 0) continue;
        len = recv(udp, datagram, sizeof datagram, 0);
        if (len > 0 && !pith_receive(&device, now_ms(), datagram, (size_t)len)) return 1;
    }
}
