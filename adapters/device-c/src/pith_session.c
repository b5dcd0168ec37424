/* Connecting, keeping alive, and connecting again. */
#include "pith_session.h"

#include "pith_internal.h"

#define PROTOCOL_VERSION 1

/* The flags of a CONNECT, but for clean start. */
static uint8_t wanted_flags(const pith_device_t *device)
{
    /* The commands that wait for the node are not for a device that would not take them. */
    bool listens = device->inbox || device->announced & PITH_SLEEPS;
    return (uint8_t)(device->announced | (listens ? 0 : PITH_PUBLISHES_ONLY));
}

static void put_connect(const pith_device_t *device, const pith_login_t *login, pith_writer_t *out)
{
    bool clean = login->clean_start && !device->has_connected && !device->keeps_session;
    pith_put(out, PROTOCOL_VERSION);
    pith_put(out, (uint8_t)(wanted_flags(device) | clean));
    pith_put_varint(out, login->keep_alive_s);
    pith_put_text(out, login->client_id);
    pith_put_text(out, login->user);
    pith_put_text(out, login->password);
}

/* Describes the CONNECT, but for its body's bytes. False if it is too long to send. */
static bool measure_connect(pith_device_t *device, const pith_login_t *login, uint32_t seq,
                            pith_frame_t *frame)
{
    pith_writer_t counter = {NULL, 0, 0};
    put_connect(device, login, &counter);
    frame->seq = seq;
    frame->kind = PITH_CONNECT;
    frame->flags = 0;
    frame->body.len = counter.len;
    return pith_fits(device, frame);
}

/* The body is put at the end of the empty transmit buffer, from where the form copies it down. */
static void send_connect(pith_device_t *device, const pith_session_t *session)
{
    const pith_config_t *config = device->config;
    pith_writer_t out;
    pith_frame_t frame;
    if (!measure_connect(device, session->login, session->connect_seq, &frame)) return;
    frame.body.data = out.data = config->transmit + config->transmit_size - frame.body.len;
    out.room = frame.body.len;
    out.len = 0;
    put_connect(device, session->login, &out);
    device->form->pack(device, &frame);
}

/* A CONNECT that is still unanswered keeps its number: the gateway may have taken it. */
static void reconnect(pith_device_t *device, pith_session_t *session)
{
    if (device->phase == PITH_PHASE_OPEN) device->phase = PITH_PHASE_CONNECTING;
    pith_reset(&session->probe);
    device->redial.armed = false;
}

/* A part that was started late changes the CONNECT, and another CONNECT needs another number. */
static void follow_flags(pith_device_t *device, pith_session_t *session)
{
    uint8_t changed = session->flags ^ wanted_flags(device);
    if (!changed) return;
    /* The node's own session is not the one that has been opened so far. */
    if (changed & PITH_PUBLISHES_ONLY) device->has_connected = false;
    session->flags ^= changed;
    session->numbered = false;
    reconnect(device, session);
}

static bool may_probe(pith_device_t *device, pith_retry_t *timer)
{
    return !timer->armed || pith_fire(device, timer);
}

static void keep_alive(pith_device_t *device, pith_session_t *session)
{
    uint32_t period = session->login->keep_alive_s * UINT32_C(1000);
    if (!period) return;
    if (pith_is_due(device, session->last_heard + 2 * period)) {
        reconnect(device, session);
        pith_report(device, PITH_EVENT_SILENT, NULL);
        return;
    }
    /* Silence either way calls for a PING: each end must know that the other lives. */
    if (session->probe.armed ? pith_fire(device, &session->probe)
                             : pith_is_due(device, session->last_heard + period) ||
                                   pith_is_due(device, device->last_sent + period)) {
        pith_send_control(device, pith_take_seq(device, false), PITH_PING, 0);
        pith_arm(device, &session->probe);
    }
}

static void poll_session(pith_device_t *device, pith_session_t *session)
{
    if (device->phase == PITH_PHASE_OPEN) keep_alive(device, session);
    /* A callback may have started a part since this poll began. */
    follow_flags(device, session);
    if (device->phase == PITH_PHASE_CLOSING) {
        pith_send_control(device, pith_take_seq(device, false), PITH_DISCONNECT, 0);
        device->phase = PITH_PHASE_CLOSED;
    }
    if (device->phase == PITH_PHASE_CONNECTING && !device->defers_connect &&
        may_probe(device, &device->redial) && may_probe(device, &session->probe)) {
        if (!session->numbered) session->connect_seq = pith_take_seq(device, true);
        session->numbered = true;
        send_connect(device, session);
        pith_arm(device, &session->probe);
    }
}

static void take_connack(pith_device_t *device, pith_session_t *session, const pith_frame_t *frame)
{
    uint8_t was_kept = frame->body.data[1] & 1;
    pith_frame_t connected = {frame->seq, frame->kind, 0, was_kept, {frame->body.data, 0}};
    if (!session->numbered || (uint16_t)frame->seq != (uint16_t)session->connect_seq) return;
    if (frame->code >= PITH_CODE_FAILURE) {
        if (frame->code == PITH_CODE_SPENT) session->numbered = false;
        pith_report(device, PITH_EVENT_REFUSED, frame);
        return;
    }
    session->numbered = false;
    device->phase = PITH_PHASE_OPEN;
    device->has_connected = true;
    device->agreed = frame->body.data[1];
    pith_reset(&session->probe);
    pith_restart_outbox(device);
    pith_signal(device, PITH_SIGNAL_CONNECTED, NULL);
    pith_report(device, PITH_EVENT_CONNECTED, &connected);
}

static void take_frame(pith_device_t *device, pith_session_t *session, const pith_frame_t *frame)
{
    session->last_heard = device->now;
    if (device->phase != PITH_PHASE_OPEN) {
        if (frame->kind == PITH_CONNACK) take_connack(device, session, frame);
        return;
    }
    pith_reset(&session->probe);
    if (frame->kind == PITH_PONG) pith_reset(&device->redial);
    if (frame->kind == PITH_DISCONNECT) {
        /* A sleeper often finds its session gone, and would pause with its radio on. */
        bool is_routine = frame->code == PITH_CODE_NO_SESSION &&
                          device->announced & PITH_SLEEPS && !device->redial.wait;
        reconnect(device, session);
        /* Without a pause, two devices with one client id would oust each other at full speed. */
        pith_arm(device, &device->redial);
        if (is_routine) device->redial.armed = false;
    }
}

static void handle(pith_device_t *device, pith_part_t *part, unsigned signal,
                   const pith_frame_t *frame)
{
    pith_session_t *session = (pith_session_t *)part;
    if (signal == PITH_SIGNAL_POLL) follow_flags(device, session);
    if (signal == PITH_SIGNAL_POLLED) poll_session(device, session);
    if (signal == PITH_SIGNAL_FRAME) take_frame(device, session, frame);
    if (signal == PITH_SIGNAL_LINK_LOST) reconnect(device, session);
}

pith_status_t pith_connect(pith_device_t *device, pith_session_t *session,
                           const pith_login_t *login)
{
    pith_frame_t frame;
    if (device->has_session || login->keep_alive_s > PITH_MAX_KEEP_ALIVE_S) return PITH_MISUSE;
    if (!measure_connect(device, login, UINT32_MAX, &frame)) return PITH_TOO_LONG;
    pith_copy(session, NULL, sizeof *session);
    session->part.handle = handle;
    session->login = login;
    device->has_session = true;
    device->keeps_alive = login->keep_alive_s != 0;
    device->phase = PITH_PHASE_CONNECTING;
    pith_add_part(device, &session->part);
    return PITH_OK;
}

bool pith_is_connected(const pith_device_t *device)
{
    return device->has_session && device->phase == PITH_PHASE_OPEN;
}

void pith_disconnect(pith_device_t *device)
{
    device->phase = pith_is_connected(device) ? PITH_PHASE_CLOSING : PITH_PHASE_CLOSED;
}
