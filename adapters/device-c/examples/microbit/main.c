/* Firmware for a micro:bit on a serial line to the gateway. It reports five times a second, and
 * its room takes on the temperature that the thermostat is told. */
#include "board.h"
#include "pith.h"

static pith_msg_room_climate_t reading = {.temperature = 1800, .humidity = 4000, .co2 = 6500};

static void send_bytes(void *user, const uint8_t *bytes, size_t len)
{
    (void)user;
    while (len--) board_write(*bytes++);
}

static void on_event(void *user, const pith_event_t *event)
{
    pith_msg_thermostat_t command;
    (void)user;
    if (pith_msg_thermostat_read(event, &command) == PITH_OK && command.has_target) {
        reading.temperature = (int16_t)(command.target * 10);
    }
}

static uint8_t outbox[256], transmit[64], receive[64];
static const pith_config_t config = {
    .node = 7, .link = &pith_serial, .send = send_bytes, .on_event = on_event,
    .outbox = outbox, .outbox_size = sizeof outbox,
    .transmit = transmit, .transmit_size = sizeof transmit,
    .receive = receive, .receive_size = sizeof receive,
};
static const pith_login_t login = {.keep_alive_s = 10};
static const pith_subscription_t commands = {PITH_MSG_THERMOSTAT_TOPIC("7"), PITH_QOS_2};

static pith_device_t device;
static pith_session_t session;
static pith_inbox_t inbox;
static pith_record_t records[8];

int main(void)
{
    pith_sampler_t sampler;
    if (pith_init(&device, &config, board_random()) != PITH_OK ||
        pith_connect(&device, &session, &login) != PITH_OK ||
        pith_listen(&device, &inbox, &commands, 1, records, 8) != PITH_OK) {
        return 1;
    }
    pith_sampler_start(&sampler, board_now_ms(), 200);
    for (;;) {
        uint32_t now = board_now_ms();
        uint8_t byte;
        while (board_read(&byte)) {
            if (!pith_receive(&device, now, &byte, 1)) return 1;
        }
        /* The board has no calendar, so `time` counts the readings. */
        if (pith_sampler_due(&sampler, now) &&
            pith_msg_room_climate_publish(&device, &reading, PITH_QOS_1, NULL) == PITH_OK) {
            reading.time++;
        }
        pith_poll(&device, now);
    }
}
