//! The API, called by a client that knows only its OpenAPI document.

use pith_tests::prelude::*;

#[test]
fn schemathesis_finds_no_answer_that_the_document_does_not_describe() {
    // No callback destination is allowed, so the URLs that it makes up are never called.
    let gateway = with_users("", &["ann --admin", "bob"]).start();
    let (ann, bob) = (Caller::user(&gateway, "ann"), Caller::user(&gateway, "bob"));
    let id = |path: String| path.rsplit('/').next().unwrap().to_owned();
    let subscription = id(ann.subscribe(json!({"topic": "#"})));
    let own = id(ann.issue(json!({"topic": "news/a", "payload": "x"})));
    let others = id(bob.issue(json!({"topic": "news/b", "payload": {"n": 1}})));
    bob.put(
        &format!("/v1/publications/{own}/feedback"),
        json!({"rating": 3}),
    )
    .json(200);

    let output = Command::new(repository().join(".venv/bin/schemathesis"))
        .arg("--config-file")
        .arg(repository().join("tests/tests/rest/schemathesis.toml"))
        .args(["run", &format!("http://{}/v1/openapi.json", gateway.http())])
        .args(["--header", &format!("Authorization: {}", ann.headers[0].1)])
        .envs([
            ("SUBSCRIPTION", subscription),
            ("OWN", own),
            ("OTHERS", others),
        ])
        .env("NO_PROXY", "*")
        .current_dir(gateway.dir())
        .output()
        .expect("`make test` has set up .venv");
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{report}");
    assert!(output.status.success());
    let answered = |status| gateway.metric("pith_http_requests_total", &[("status", status)]);
    assert!(answered("200") > 50 && answered("201") > 20 && answered("400") > 50);
}
