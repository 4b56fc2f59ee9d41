# Lets the installer start in a fresh shell on a system that has no ACLs.
function Get-Acl($LiteralPath) { [pscustomobject]@{} | Add-Member -PassThru ScriptMethod SetSecurityDescriptorSddlForm {} }
function Set-Acl($LiteralPath, $AclObject) {}
