/* Two optional parts: a session, and an inbox for the messages that it subscribes to.
 * Start each once, after pith_init and before the first poll; a later pith_listen costs a second
 * CONNECT. All that they are given must outlive the device, and stay as it is. */
#ifndef PITH_SESSION_H
#define PITH_SESSION_H

#include "pith_device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Eleven and a half days. Twice as long must fit half the range of the clock. */
#define PITH_MAX_KEEP_ALIVE_S UINT32_C(1000000)

typedef struct {
    /* 0 for none. Subscribing over datagrams needs one. */
    uint32_t keep_alive_s;
    /* Erases the subscriptions and waiting messages of an earlier boot. A device that stores
     * first ignores it, and one that neither listens nor sleeps erases nothing. */
    bool clean_start;
    /* Each may be NULL. Without a client id the node stands for it. */
    const char *client_id;
    const char *user;
    const char *password;
} pith_login_t;

/* Its members are the library's own. */
typedef struct {
    pith_part_t part;
    bool numbered;
    uint8_t flags;
    uint32_t connect_seq;
    const pith_login_t *login;
    uint32_t last_heard;
    /* Repeats the CONNECT or the PING. */
    pith_retry_t probe;
} pith_session_t;

/* From now on the device connects, and connects again whenever it must. Publishes wait for
 * that. PITH_TOO_LONG if the login does not fit the transmit buffer, and PITH_MISUSE if its
 * keep-alive is above PITH_MAX_KEEP_ALIVE_S. */
PITH_MUST_USE pith_status_t pith_connect(pith_device_t *device, pith_session_t *session,
                                         const pith_login_t *login);

PITH_MUST_USE bool pith_is_connected(const pith_device_t *device);

/* The next poll ends the session for good. Wait for pith_is_idle first. */
void pith_disconnect(pith_device_t *device);

typedef struct {
    const char *filter;
    pith_qos_t qos;
} pith_subscription_t;

/* The memory of one QoS 1 or 2 message, by which its copies are known. */
typedef struct {
    uint64_t fingerprint;
    uint32_t last_copy;
    uint16_t seq;
    /* How many publishes have followed it. */
    uint16_t age;
    uint8_t state;
    uint8_t reminders;
    /* The answer, which its copies get too. */
    uint8_t code;
} pith_record_t;

/* Its members are the library's own. */
typedef struct pith_inbox {
    pith_part_t part;
    struct pith_long_receiver *receiver;
    const struct pith_archive *archive;
    const pith_subscription_t *subscriptions;
    size_t subscription_count;
    pith_record_t *records;
    size_t record_count;
    uint16_t subscribe_seq;
    uint16_t refused_seq;
    bool refusing;
    uint8_t verdict;
} pith_inbox_t;

/* Takes messages, and subscribes to the list after every CONNECT. Give it a record for each
 * QoS 1 or 2 message that may come within a duplicate window; with none free, the gateway is
 * told to try later. PITH_MISUSE without a session, or over datagrams with neither a
 * keep-alive nor pith_use_sleep. */
PITH_MUST_USE pith_status_t pith_listen(pith_device_t *device, pith_inbox_t *inbox,
                                        const pith_subscription_t *subscriptions,
                                        size_t subscription_count, pith_record_t *records,
                                        size_t record_count);

/* Subscribes beyond that list, until the next PITH_EVENT_CONNECTED. PITH_MISUSE before
 * pith_listen. */
PITH_MUST_USE pith_status_t pith_subscribe(pith_device_t *device, const char *filter,
                                           pith_qos_t qos, uint16_t *seq);

PITH_MUST_USE pith_status_t pith_unsubscribe(pith_device_t *device, const char *filter,
                                             uint16_t *seq);

/* Fills `value` from a PITH_EVENT_MESSAGE. PITH_MISUSE for any other event or type.
 * If the callback tries this on a message that has a schema, and no try succeeds, the device
 * refuses the message: its publisher is then told "failed". */
PITH_MUST_USE pith_status_t pith_read(const pith_event_t *event, const pith_type_t *type,
                                      void *value);

/* In the callback, these settle the answer to a message, long or not, whatever pith_read found.
 * They are for a message that you decode yourself, or cannot act on. */
void pith_accept(const pith_event_t *event);
void pith_refuse(const pith_event_t *event);

#ifdef __cplusplus
}
#endif

#endif
