//! EnterNamespace, which is Klamm's own, moves a connection to another namespace, or lists them.

use klamm_metadata::Namespace;
use klamm_protocol::namespaces::{EnterNamespaceRequest, EnterNamespaceResponse};
use klamm_protocol::{ErrorCode, Request};

use super::items::wire_text;
use super::{Api, Reply};
use crate::context::Context;

pub(super) const API: Api = Api {
    is_own: true,
    ..Api::new(EnterNamespaceRequest::KEY, 0..=0, |mut cx, frame| {
        Box::pin(async move {
            let request = cx.decode::<EnterNamespaceRequest>(frame)?;
            cx.encode::<EnterNamespaceRequest>(&handle(&cx, request)).map(Reply::Now)
        })
    })
};

fn handle(cx: &Context, request: EnterNamespaceRequest) -> EnterNamespaceResponse {
    let namespace = wire_text(cx.namespace().as_str());
    let stayed = EnterNamespaceResponse { namespace, ..Default::default() };
    if request.namespace.is_empty() {
        let (image, rights) = (cx.engine().image(), cx.rights());
        let open = image.tenancy().spaces().filter(|(name, _)| rights.may_enter(name));
        let namespaces = open.map(|(name, _)| wire_text(name.as_str())).collect();
        return EnterNamespaceResponse { namespaces, ..stayed };
    }
    match enter(cx, &request.namespace) {
        Ok(()) => EnterNamespaceResponse { namespace: request.namespace, ..stayed },
        Err((error, message)) => EnterNamespaceResponse {
            error_code: cx.code(error),
            error_message: message.into(),
            ..stayed
        },
    }
}

fn enter(cx: &Context, name: &str) -> Result<(), (ErrorCode, String)> {
    let namespace =
        Namespace::parse(name).map_err(|it| (ErrorCode::InvalidRequest, it.to_string()))?;
    let session = cx.engine().enter(cx.session(), &namespace);
    let session = session.map_err(|it| (ErrorCode::ClusterAuthorizationFailed, it.to_string()))?;
    cx.peer.begin(session).map_err(|it| (ErrorCode::PolicyViolation, it.to_string()))
}
